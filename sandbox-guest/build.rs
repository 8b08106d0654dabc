//! Exports the source folders that `sandbox-link` builds the guest from.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::metadata=dir={}", env!("CARGO_MANIFEST_DIR"));
    if let Ok(folder) = std::env::var("DEP_SANDBOX_FS_SOURCE_DIR") {
        println!("cargo::metadata=fs_dir={folder}");
    }
}
