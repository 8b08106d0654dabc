//! Whatever a guest sends, as frames and as each kind of reply.
#![no_main]

use sandbox_core::tree::Scan;
use sandbox_core::{DirEntry, OutputPage, Search, Walk};
use sandbox_guest::wire::{Event, Exit, Listed, Mux, Reply, Welcome, decode, read_greeting};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    decode::<Reply<Vec<DirEntry>>>(bytes);
    decode::<Reply<Walk>>(bytes);
    decode::<Reply<Search>>(bytes);
    decode::<Reply<Scan>>(bytes);
    decode::<Reply<Vec<Listed>>>(bytes);
    decode::<Reply<(OutputPage, Option<Exit>)>>(bytes);
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        let _ = read_greeting::<Welcome>(&mut &*bytes).await;
        let host = Mux::default();
        let (read, _unread) = (host.open(0), host.open(0));
        let run = async {
            host.run(bytes, tokio::io::sink(), 0, None).await;
            host.end();
        };
        tokio::join!(run, async { while read.receive::<Reply<Event>>(1024).await.is_ok() {} });
    });
});
