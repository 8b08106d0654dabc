//! Warm pools.

use std::collections::BTreeSet;
use std::time::Duration;

use sandbox_checkpoint::{Pool, PoolOptions};
use sandbox_core::ProvisionOptions;
use sandbox_core::prelude::*;
use sandbox_local_fake::FakeClient;

use crate::fixture::{Fixture, state};

async fn pool_of(client: &FakeClient, options: PoolOptions) -> Pool {
    Pool::start(client, &Manifest::default(), options).await.unwrap()
}

async fn count(client: &FakeClient) -> usize {
    client.sandboxes().await.unwrap().len()
}

#[tokio::test]
async fn each_sandbox_is_new_and_at_the_checkpoint_and_the_pool_refills() {
    let (client, it) = (FakeClient::new(), Fixture::new(&[("d/a", "1")]).await);
    let pool =
        pool_of(&client, PoolOptions::default().size(3).checkpoint(&it.store, &it.save().await))
            .await;
    pool.ready().await.unwrap();
    assert_eq!(count(&client).await, 3);

    let taken = futures::future::try_join_all((0..8).map(|_| pool.take())).await.unwrap();
    let mut handles = BTreeSet::new();
    for sandbox in &taken {
        assert_eq!(state(sandbox).await, it.state().await);
        sandbox.write_file("d/a", "used").await.unwrap();
        assert!(handles.insert(sandbox.handle().await.unwrap()));
    }
    pool.ready().await.unwrap();
    assert_eq!(count(&client).await, 8 + 3);

    pool.close().await.unwrap();
    assert_eq!(count(&client).await, 8);
    assert_eq!(pool.take().await.unwrap_err().kind(), ErrorKind::SandboxNotFound);
}

#[tokio::test]
async fn closing_while_it_fills_leaves_nothing() {
    for turns in 0..12 {
        let client = FakeClient::new();
        let pool = pool_of(&client, PoolOptions::default().size(5).concurrency(2)).await;
        for _ in 0..turns {
            tokio::task::yield_now().await;
        }
        pool.close().await.unwrap();
        assert_eq!(count(&client).await, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn dropping_it_leaves_nothing() {
    let client = FakeClient::new();
    let pool = pool_of(&client, PoolOptions::default()).await;
    pool.ready().await.unwrap();
    drop((pool.take().await.unwrap(), pool));
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(count(&client).await, 0);
}

#[tokio::test]
async fn sandboxes_that_died_while_they_waited_are_passed_over() {
    let client = FakeClient::new();
    let pool = pool_of(&client, PoolOptions::default()).await;
    pool.ready().await.unwrap();
    for sandbox in client.sandboxes().await.unwrap() {
        client.stop(&sandbox.handle).await.unwrap();
    }
    pool.take().await.unwrap().write_file("a", "1").await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_ttl_counts_from_the_taking() {
    let (client, minute) = (FakeClient::new(), Duration::from_secs(60));
    let manifest = Manifest::builder().ttl(10 * minute).build().unwrap();
    let pool = Pool::start(&client, &manifest, PoolOptions::default()).await.unwrap();
    tokio::time::sleep(9 * minute).await;
    let sandbox = pool.take().await.unwrap();
    tokio::time::sleep(9 * minute).await;
    sandbox.write_file("a", "1").await.unwrap();
}

#[tokio::test]
async fn a_failure_to_fill_reaches_the_taker() {
    let client = FakeClient::new();
    let manifest = Manifest::builder().setup("exit 1").build().unwrap();
    let pool = Pool::start(&client, &manifest, PoolOptions::default()).await.unwrap();
    assert_eq!(pool.ready().await.unwrap_err().kind(), ErrorKind::CommandFailed);
    assert_eq!(pool.take().await.unwrap_err().kind(), ErrorKind::CommandFailed);
    pool.close().await.unwrap();

    let named = PoolOptions::default().provision(ProvisionOptions::default().name("one"));
    for options in [named, PoolOptions::default().size(0)] {
        assert_eq!(
            Pool::start(&client, &manifest, options).await.unwrap_err().kind(),
            ErrorKind::InvalidInput
        );
    }
}
