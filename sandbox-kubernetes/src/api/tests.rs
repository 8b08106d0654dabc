//! Overload and paging, which the test cluster cannot be made to show.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use kube::client::Body;

use super::*;

type Calls = Arc<Mutex<Vec<(Instant, String)>>>;

/// Gives the answers in turn, and the last one for ever.
fn answering(answers: Vec<(u16, Value)>) -> (Api, Calls) {
    let calls = Calls::default();
    let seen = calls.clone();
    let service = tower::service_fn(move |request: Request<Body>| {
        let mut seen = seen.lock().unwrap();
        let (code, body) = &answers[seen.len().min(answers.len() - 1)];
        seen.push((Instant::now(), request.uri().to_string()));
        let body = Body::from(body.to_string().into_bytes());
        let response = http::Response::builder().status(*code).body(body).unwrap();
        std::future::ready(Ok::<_, Infallible>(response))
    });
    (Api::new(kube::Client::new(service, "n"), "n".into()), calls)
}

fn refusal(code: u16, wait: u32) -> (u16, Value) {
    (code, json!({ "code": code, "message": "no", "details": { "retryAfterSeconds": wait } }))
}

#[tokio::test(start_paused = true)]
async fn a_busy_server_is_asked_again_no_sooner_than_it_says() {
    let answers = vec![refusal(429, 7), refusal(500, 0), refusal(503, 0), (200, json!(5))];
    let (api, calls) = answering(answers);
    assert_eq!(api.get(PODS, "p").await.unwrap(), Some(5));
    let calls = calls.lock().unwrap();
    let pauses = Vec::from_iter(calls.windows(2).map(|pair| pair[1].0 - pair[0].0));
    assert!(pauses[0] >= Duration::from_secs(7) && pauses[1] <= pauses[2], "{pauses:?}");
}

#[tokio::test(start_paused = true)]
async fn a_server_that_stays_busy_is_given_up_on() {
    let (api, calls) = answering(vec![refusal(503, 0)]);
    assert_eq!(api.get::<u8>(PODS, "p").await.unwrap_err().kind(), ErrorKind::Unavailable);
    assert!((8..25).contains(&calls.lock().unwrap().len()));
}

#[tokio::test(start_paused = true)]
async fn a_refusal_is_not_repeated() {
    let (api, calls) = answering(vec![refusal(403, 0)]);
    assert_eq!(api.get::<u8>(PODS, "p").await.unwrap_err().kind(), ErrorKind::PermissionDenied);
    assert_eq!(calls.lock().unwrap().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_denial_stands_only_if_the_server_is_ready() {
    let denial = || (403, json!({ "code": 403, "message": "User cannot get resource pods" }));
    let (starting, _) = answering(vec![denial(), refusal(500, 0), (200, json!(5))]);
    assert_eq!(starting.get(PODS, "p").await.unwrap(), Some(5));
    let (ready, _) = answering(vec![denial(), (200, json!("ok")), denial()]);
    assert_eq!(ready.get::<u8>(PODS, "p").await.unwrap_err().kind(), ErrorKind::PermissionDenied);
}

#[tokio::test]
async fn a_listing_takes_every_page() {
    let first = json!({ "metadata": { "continue": "a+b" }, "items": [1, 2] });
    let (api, calls) =
        answering(vec![(200, first), (200, json!({ "metadata": {}, "items": [3] }))]);
    assert_eq!(api.list::<u8>(PODS, "k=v").await.unwrap(), [1, 2, 3]);
    assert!(calls.lock().unwrap()[1].1.ends_with("labelSelector=k%3Dv&continue=a%2Bb"));
}
