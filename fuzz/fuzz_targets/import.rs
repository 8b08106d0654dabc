//! An archive that is accepted must export, and import again as the same tree.
#![no_main]

use std::io::Cursor;
use std::sync::LazyLock;

use sandbox_checkpoint::{CheckpointOptions, Store};
use tokio::runtime::{Builder, Runtime};

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().enable_time().build().unwrap());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut bytes = bytes.to_vec();
    // A mutation would almost never keep a header's checksum right.
    for block in bytes.chunks_exact_mut(512).filter(|block| block[257..].starts_with(b"ustar")) {
        block[148..156].fill(b' ');
        let sum = format!("{:06o}\0", block.iter().map(|byte| u32::from(*byte)).sum::<u32>());
        block[148..155].copy_from_slice(sum.as_bytes());
    }
    RUNTIME.block_on(async {
        // A sparse or gzipped member may rightly unpack to far more than the fuzzer allows.
        let (store, options) =
            (Store::memory(), CheckpointOptions::default().max_total_size(16 << 20));
        let Ok(first) = store.import(Cursor::new(bytes), options.clone()).await else { return };
        let mut exported = Vec::new();
        store.export(&first, &mut exported).await.unwrap();
        assert_eq!(
            store.import(Cursor::new(exported), options).await.unwrap().digest(),
            first.digest()
        );
    });
});
