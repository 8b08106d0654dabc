use bytes::Bytes;
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex, split};

use super::*;

/// Runs both sides over a connection that breaks after `bytes` have gone to the guest.
async fn connect_briefly(host: &Mux, guest: &Mux, bytes: u64, accept: &(dyn Fn(Stream) + Sync)) {
    let (near, far) = duplex(4096);
    let ((host_read, host_write), (guest_read, guest_write)) = (split(near), split(far));
    let (host_count, guest_count) = (host.received(), guest.received());
    let ended = tokio::select! {
        ended = host.run(host_read, host_write, guest_count, None) => ended,
        ended = guest.run(guest_read.take(bytes), guest_write, host_count, Some(accept)) => ended,
    };
    assert!(matches!(ended, Disconnect::Lost(_)), "{ended:?}");
}

fn echo(stream: Stream) {
    tokio::spawn(async move {
        while let Ok(message) = stream.receive::<Bytes>(usize::MAX).await {
            stream.send(&message).await.unwrap();
        }
    });
}

#[tokio::test]
async fn reconnects_lose_and_repeat_nothing() {
    let (host, guest) = (Mux::default(), Mux::default());
    let messages: Vec<Bytes> = (0..60_usize).map(|n| vec![n as u8; n * n * 97].into()).collect();
    let stream = host.open(0);
    let send = async {
        for message in &messages {
            stream.send(message).await.unwrap();
        }
    };
    let receive = async {
        for message in &messages {
            assert_eq!(stream.receive::<Bytes>(usize::MAX).await.unwrap(), message);
        }
    };
    let flaky = async {
        for round in 0.. {
            connect_briefly(&host, &guest, round * 7_919 % 150_000, &echo).await;
            tokio::task::yield_now().await;
        }
    };
    tokio::select! {
        _ = async { tokio::join!(send, receive) } => {}
        () = flaky => {}
    }
}

async fn violation(frames: impl IntoIterator<Item = (Frame, u64)>) -> &'static str {
    let host = Mux::default();
    let _unread = host.open(0);
    let mut bytes = Vec::new();
    frames.into_iter().for_each(|(frame, received)| frame.encode(received, &mut bytes));
    match host.run(&bytes[..], tokio::io::sink(), 0, None).await {
        Disconnect::Violation(fault) => fault,
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn a_peer_that_breaks_the_rules_is_cut_off() {
    let data =
        |stream, size| Frame { kind: FrameKind::Part, stream, payload: vec![0; size].into() };
    assert_eq!(violation([(data(1, MAX_PAYLOAD + 1), 0)]).await, "an oversized frame");
    assert_eq!(violation([(data(2, 1), 0)]).await, "a frame that nobody asked for");
    assert_eq!(violation(vec![(data(1, 0), 0); 10_000]).await, "more than a stream's window");
    assert_eq!(
        violation([(Frame::bare(FrameKind::Open, 2), 0)]).await,
        "an attempt to open a stream"
    );
    assert_eq!(violation([(Frame::bare(FrameKind::Credit, 1), 0)]).await, "a malformed number");
    assert_eq!(
        violation([(data(1, 1), 9)]).await,
        "an acknowledgement of frames that were never sent"
    );
}

#[test]
fn a_message_cannot_unfold_into_unbounded_memory() {
    let empties = encode(&vec![String::new(); 1 << 10]).unwrap();
    assert!(decode::<Vec<String>>(&empties).is_some());
    let mut huge = encode(&(9_usize << 20)).unwrap();
    huge.resize(huge.len() + (9 << 20), 0);
    assert!(decode::<Vec<Option<u8>>>(&huge).is_none());
}

#[tokio::test]
async fn another_version_is_named() {
    let (mut near, mut far) = duplex(64);
    near.write_all(b"SBXG\0\0\0\x63\0\0\0\0").await.unwrap();
    assert!(matches!(read_greeting::<Hello>(&mut far).await, Err(GreetingError::Version(99))));
}
