//! What commands print.

use futures::{StreamExt, TryStreamExt, stream};
use sandbox_core::{OutputLimit, ProcessEvent};

use super::prelude::*;

cases![
    output_is_bytes,
    a_limit_keeps_the_head_the_tail_or_both_and_counts_the_rest,
    a_cut_never_splits_a_character,
    a_gibibyte_is_cut_and_the_command_still_finishes,
    slow_readers_lose_nothing_while_another_stream_is_never_read,
];

async fn output_is_bytes(cx: &Context) -> Outcome {
    let output = cx.sandbox().await?.run(r"printf '\377\000\n\nz'; printf '\r\376' >&2").await?;
    same!(output.stdout.bytes()[..], *b"\xff\0\n\nz");
    same!(output.stderr.bytes()[..], *b"\r\xfe");
    Ok(())
}

async fn a_limit_keeps_the_head_the_tail_or_both_and_counts_the_rest(cx: &Context) -> Outcome {
    let sandbox = cx.sandbox().await?;
    for (limit, kept) in [
        (OutputLimit::head(4), "0123"),
        (OutputLimit::tail(4), "6789"),
        (OutputLimit::both(4), "0189"),
    ] {
        let line = "printf 0123456789; printf err >&2";
        let output = sandbox.exec(Command::shell(line).output_limit(limit)).await?;
        same!((&*output.stdout.text(), output.stdout.dropped()), (kept, 6));
        same!((&*output.stderr.text(), output.stderr.dropped()), ("err", 0));
        refused!(async { output.checked() }, LimitExceeded);
    }
    flood(&sandbox, 3 << 20).await
}

async fn a_cut_never_splits_a_character(cx: &Context) -> Outcome {
    let sandbox = cx.open(cx.manifest().file("text", "€".repeat(50_000) + "FAIL")).await?;
    for bytes in 1_000..=1_002 {
        let cat = Command::argv(["cat", "text"]).output_limit(OutputLimit::tail(bytes));
        same!(sandbox.exec(cat).await?.stdout.text(), "€".repeat(332) + "FAIL");
    }
    Ok(())
}

async fn a_gibibyte_is_cut_and_the_command_still_finishes(cx: &Context) -> Outcome {
    cx.slow()?;
    flood(&cx.sandbox().await?, 1 << 30).await
}

async fn flood(sandbox: &Live, bytes: u64) -> Outcome {
    let line = format!("head -c {bytes} /dev/zero; echo E >&2; exit 3");
    let output = sandbox.exec(Command::shell(line).timeout(10 * PATIENCE)).await?;
    same!((output.status, &*output.stderr.text()), (ExitStatus::Code(3), "E\n"));
    same!((output.stdout.bytes().len(), output.stdout.dropped()), (1 << 20, bytes - (1 << 20)));
    Ok(())
}

async fn slow_readers_lose_nothing_while_another_stream_is_never_read(cx: &Context) -> Outcome {
    let lines: String = (1..=100_000).map(|n| format!("{n}\n")).collect();
    let sandbox = cx.open(cx.manifest().file("lines", &lines)).await?;
    let flood = "head -c 268435456 /dev/zero; touch drained";
    let _unread = sandbox.spawn(Command::shell(flood)).await?;
    let read_slowly = async |_| -> Result<Vec<u8>> {
        let (mut process, mut all) =
            (sandbox.spawn(Command::argv(["cat", "lines"])).await?, Vec::new());
        while let Some(event) = process.next().await? {
            if let ProcessEvent::Stdout(bytes) = event {
                all.extend_from_slice(&bytes);
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        }
        Ok(all)
    };
    let mut readers = stream::iter(0..50).map(read_slowly).buffer_unordered(10);
    while let Some(all) = readers.try_next().await? {
        ensure!(all == lines.as_bytes(), all.len());
    }
    // Nothing may have buffered the stream that nobody reads.
    ensure!(!sandbox.exists("drained").await?);
    Ok(())
}
