//! Ranges, streams and many files at once.

use futures::{StreamExt, TryStreamExt, stream};
use sandbox_core::limits::{READ_FILE_BYTES, READ_FILES_PATHS};
use sandbox_core::{ByteStream, Bytes, Digest, Expect, ReadOptions, WriteOptions};

use super::prelude::*;

cases![
    a_range_is_clamped_to_the_file,
    a_file_past_the_limit_is_refused_whole_and_read_in_ranges,
    a_streamed_file_appears_whole_at_the_end,
    a_failed_or_dropped_stream_leaves_the_file_as_it_was,
    a_streamed_write_can_be_conditional,
    a_reader_never_sees_half_a_write,
    an_unread_stream_holds_up_no_other_call,
    each_of_many_files_has_its_own_result,
];

fn pieces(bytes: Vec<u8>) -> ByteStream {
    let pieces: Vec<_> = bytes.chunks(100_000).map(Bytes::copy_from_slice).map(Ok).collect();
    stream::iter(pieces).boxed()
}

async fn a_range_is_clamped_to_the_file(cx: &Context) -> Outcome {
    let sandbox = cx.open(cx.manifest().file("f", "0123456789")).await?;
    for (offset, length, wanted) in [
        (0, 3, "012"),
        (4, 2, "45"),
        (8, u64::MAX, "89"),
        (10, 1, ""),
        (u64::MAX, 1, ""),
        (3, 0, ""),
    ] {
        same!(sandbox.read_range("f", offset, length).await?, wanted.as_bytes());
    }
    let path = "f".into();
    refused!(sandbox.read_stream(&path, ReadOptions::default().max_size(9)), LimitExceeded);
    Ok(())
}

async fn a_file_past_the_limit_is_refused_whole_and_read_in_ranges(cx: &Context) -> Outcome {
    let sandbox = cx.sandbox().await?;
    sandbox.sh(&format!("printf end | dd of=big bs=1 seek={READ_FILE_BYTES}")).await?;
    let error = refused!(sandbox.read_file("big"), LimitExceeded);
    ensure!(error.hint().is_some_and(|hint| hint.contains("stream")), error);
    same!(sandbox.read_range("big", READ_FILE_BYTES - 1, 10).await?, b"\0end");
    Ok(())
}

async fn a_streamed_file_appears_whole_at_the_end(cx: &Context) -> Outcome {
    let sandbox = cx.sandbox().await?;
    let (path, (sender, content)) = ("d/f".into(), futures::channel::mpsc::unbounded());
    let writing = sandbox.write_stream(&path, content.boxed(), WriteOptions::default().mode(0o600));
    let sending = async {
        ensure!(sender.unbounded_send(Ok(noise(1 << 20).into())).is_ok());
        sandbox.sh("sleep 0.1").await?;
        ensure!(!sandbox.exists("d/f").await?);
        drop(sender);
        Ok(())
    };
    let (written, sent) = tokio::join!(writing, sending);
    written?;
    sent?;
    let read: Vec<_> = sandbox.read_stream(&path, Default::default()).await?.try_collect().await?;
    ensure!(read.concat() == noise(1 << 20));
    same!(sandbox.mode("d/f").await?, "600");
    Ok(())
}

async fn a_failed_or_dropped_stream_leaves_the_file_as_it_was(cx: &Context) -> Outcome {
    let sandbox = cx.open(cx.manifest().file("f", "old")).await?;
    let before = sandbox.contents().await?;
    for path in ["f", "new/f"].map(SandboxPath::from) {
        let broken = stream::iter([Err(SandboxError::new(ErrorKind::Corrupt, "the source broke"))]);
        let failing = pieces(noise(1 << 20)).chain(broken).boxed();
        refused!(sandbox.write_stream(&path, failing, WriteOptions::default()), Corrupt);

        let endless = pieces(noise(1 << 20)).chain(stream::pending()).boxed();
        let writing = sandbox.write_stream(&path, endless, WriteOptions::default());
        ensure!(tokio::time::timeout(Duration::from_millis(150), writing).await.is_err());
    }
    eventually!(sandbox.names(".").await? == ["f"], sandbox.names(".").await?);
    same!(sandbox.contents().await?, before);
    Ok(())
}

async fn a_streamed_write_can_be_conditional(cx: &Context) -> Outcome {
    let sandbox = cx.open(cx.manifest().file("f", "old")).await?;
    let path = "f".into();
    let write = |expect| {
        sandbox.write_stream(&path, pieces(b"new".into()), WriteOptions::default().expect(expect))
    };
    refused!(write(Expect::Absent), Conflict);
    refused!(write(Expect::Content(Digest::of(b"other"))), Conflict);
    same!(sandbox.read_text("f").await?, "old");
    write(Expect::Content(Digest::of(b"old"))).await?;
    same!(sandbox.read_text("f").await?, "new");
    same!(sandbox.names(".").await?, ["f"]);
    Ok(())
}

async fn a_reader_never_sees_half_a_write(cx: &Context) -> Outcome {
    let versions = [vec![b'a'; 200_000], vec![b'b'; 700_000]];
    let sandbox = cx.open(cx.manifest().file("f", &versions[0])).await?;
    let writer = async {
        for version in versions.iter().cycle().take(10) {
            sandbox.write_file("f", version).await?;
        }
        Ok(())
    };
    let reader = async {
        for _ in 0..10 {
            let seen = sandbox.run("cat f").await?;
            ensure!(versions.iter().any(|whole| seen.stdout.bytes() == whole), seen.stdout);
            let seen = sandbox.read_file("f").await?;
            ensure!(versions.contains(&seen), seen.len());
        }
        Ok(())
    };
    tokio::try_join!(writer, reader).map(drop)
}

async fn an_unread_stream_holds_up_no_other_call(cx: &Context) -> Outcome {
    let sandbox = cx.sandbox().await?;
    sandbox.sh("head -c 16777216 /dev/zero > big").await?;
    let mut unread = sandbox.read_stream(&"big".into(), ReadOptions::default()).await?;
    let first = unread.try_next().await?.map_or(0, |piece| piece.len());
    sandbox.write_file("small", "x").await?;
    same!(sandbox.sh("cat small").await?, "x");
    let rest = unread.try_fold(0, async |sum, piece| Ok(sum + piece.len())).await?;
    same!(first + rest, 16 << 20);
    Ok(())
}

async fn each_of_many_files_has_its_own_result(cx: &Context) -> Outcome {
    let sandbox = cx.open(cx.manifest().file("a", "A").file("d/b", "")).await?;
    let paths = ["a", "absent", "d", "../x", "d/b"].map(SandboxPath::from);
    let files = sandbox.read_files(&paths).await?;
    let files: Vec<_> = files.into_iter().map(|file| file.map_err(|error| error.kind())).collect();
    use ErrorKind::{IsADirectory, NotFound, OutsideWorkspace};
    let (a, b) = (Bytes::from("A"), Bytes::new());
    same!(files, [Ok(a), Err(NotFound), Err(IsADirectory), Err(OutsideWorkspace), Ok(b)]);
    refused!(sandbox.read_files(&vec!["a".into(); READ_FILES_PATHS + 1]), LimitExceeded);
    Ok(())
}
