//! A manifest that is accepted must come back the same from its stored form.
#![no_main]

use sandbox_core::Manifest;

libfuzzer_sys::fuzz_target!(|text: &str| {
    for manifest in [Manifest::from_toml(text), Manifest::from_json(text)].into_iter().flatten() {
        let stored = serde_json::to_string(&manifest).unwrap();
        assert_eq!(Manifest::from_json(&stored).unwrap(), manifest);
    }
});
