//! All three patch formats.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(patch) = sandbox_core::patch::Patch::parse(bytes) {
        patch.paths().for_each(|path| drop(path.to_string()));
    }
});
