//! A byte stream carried over a [`Stream`], the same at both ends.

use bytes::BytesMut;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::{MAX_PAYLOAD, Piece, Stream};

/// Copies both ways as [`Piece`]s until both directions have ended, passing on a half-close.
///
/// Once `abandoned` is ready, nobody waits for more from the peer, and only what is left to send
/// keeps the tunnel open.
pub async fn tunnel(
    stream: &Stream,
    socket: impl AsyncRead + AsyncWrite,
    abandoned: impl Future<Output = ()>,
) {
    let (mut read, mut write) = tokio::io::split(socket);
    let outward = async {
        loop {
            let mut bytes = BytesMut::with_capacity(MAX_PAYLOAD - 16);
            let is_last = tokio::select! {
                count = read.read_buf(&mut bytes) => !matches!(count, Ok(1..)),
                () = stream.closed() => return,
            };
            if stream.send(&Piece { bytes: bytes.freeze(), is_last }).await.is_err() || is_last {
                return;
            }
        }
    };
    let inward = async {
        while let Ok(Piece { bytes, is_last }) = stream.receive(Piece::MAX_ENCODED).await {
            if write.write_all(&bytes).await.is_err() || is_last {
                break;
            }
        }
        let _ = write.shutdown().await;
    };
    let inward = async {
        tokio::select! {
            () = inward => {}
            () = abandoned => {}
        }
    };
    tokio::join!(outward, inward);
}
