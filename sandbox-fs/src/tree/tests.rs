use std::collections::BTreeMap;
use std::io::{self, Cursor};
use std::sync::{Arc, Mutex};

use super::*;
use crate::limits::TREE_ENTRIES;
use crate::{Digest, FileReader, FileType, Metadata, Node, ReadFs, SandboxPath, Stamp, Workspace};

const MILLISECOND: i64 = 1_000_000;

/// A file system whose clock moves only when told to, and whose files all have the same mtime.
#[derive(Clone, Default)]
struct Disk(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    now: i64,
    /// Each file's content and change time. Folders are implied.
    files: BTreeMap<SandboxPath, (&'static str, i64)>,
}

impl Disk {
    fn with(paths: &[&str]) -> Self {
        let disk = Self::default();
        disk.wait(1);
        paths.iter().for_each(|path| disk.write(path, "old"));
        disk
    }

    fn wait(&self, milliseconds: i64) {
        self.0.lock().unwrap().now += milliseconds * MILLISECOND;
    }

    fn write(&self, path: &str, content: &'static str) {
        let mut state = self.0.lock().unwrap();
        let now = state.now;
        state.files.insert(format!("/w/{path}").into(), (content, now));
    }

    fn scan(&self, options: &ScanOptions, cache: &ScanCache) -> Scan {
        Workspace::new(self.clone(), &"/w".into()).unwrap().scan(options, cache).unwrap()
    }
}

impl ReadFs for Disk {
    fn stat(&self, path: &SandboxPath) -> io::Result<Node> {
        Ok(match self.0.lock().unwrap().files.get(path) {
            Some((content, changed)) => {
                let metadata = Metadata::new(FileType::File, content.len() as u64, 0o644);
                Node::new(metadata).stamp(Stamp::new(7, *changed))
            }
            None => Node::new(Metadata::new(FileType::Directory, 0, 0o755)),
        })
    }

    fn read_link(&self, _: &SandboxPath) -> io::Result<SandboxPath> {
        Err(io::ErrorKind::InvalidInput.into())
    }

    fn list(&self, folder: &SandboxPath) -> io::Result<Vec<(SandboxPath, Node)>> {
        let first =
            |path: &SandboxPath| Some(path.strip_prefix(folder)?.components().next()?.into());
        let mut names: Vec<SandboxPath> =
            self.0.lock().unwrap().files.keys().filter_map(first).collect();
        names.dedup();
        names.into_iter().map(|name| Ok((name.clone(), self.stat(&folder.join(name))?))).collect()
    }

    fn open(&self, path: &SandboxPath) -> io::Result<Box<dyn FileReader>> {
        Ok(Box::new(Cursor::new(self.0.lock().unwrap().files[path].0)))
    }

    fn now_nanos(&self) -> Option<i64> {
        Some(self.0.lock().unwrap().now)
    }
}

#[test]
fn only_changed_files_are_read_again() {
    let (disk, cache, all) =
        (Disk::with(&["a", "b", "d/c"]), ScanCache::default(), ScanOptions::default());
    disk.wait(100);
    assert_eq!(disk.scan(&all, &cache).files_hashed, 3);
    assert_eq!(disk.scan(&all, &cache).files_hashed, 0);
    disk.write("b", "new");
    let scan = disk.scan(&all, &cache);
    assert_eq!(scan.files_hashed, 1);
    assert_eq!(scan.root, disk.scan(&all, &ScanCache::default()).root);
}

#[test]
fn a_change_within_one_clock_tick_is_seen() {
    let (disk, cache, all) = (Disk::with(&["a"]), ScanCache::default(), ScanOptions::default());
    let before = disk.scan(&all, &cache).root;
    disk.write("a", "new");
    disk.wait(100);
    assert_ne!(disk.scan(&all, &cache).root, before);
}

#[test]
fn a_file_system_that_keeps_whole_seconds_is_given_longer() {
    let (disk, cache, all) = (Disk::default(), ScanCache::default(), ScanOptions::default());
    disk.write("a", "old");
    disk.wait(900);
    let before = disk.scan(&all, &cache).root;
    disk.0.lock().unwrap().files.insert("/w/a".into(), ("new", 0));
    assert_ne!(disk.scan(&all, &cache).root, before);
}

#[test]
fn only_the_trees_above_a_change_are_sent() {
    let (disk, cache) = (Disk::with(&["a/x/1", "a/y/2", "b/z/3"]), ScanCache::default());
    let first = disk.scan(&ScanOptions::default(), &cache);
    assert_eq!(first.trees.len(), 6);
    let known = ScanOptions::default().known(vec![first.root]);
    assert!(disk.scan(&known, &cache).trees.is_empty());
    disk.write("a/x/1", "new");
    assert_eq!(disk.scan(&known, &cache).trees.len(), 3);
}

#[test]
fn pages_add_up_to_the_whole_scan() {
    let (disk, cache) = (Disk::with(&["a/x/1", "a/y/2", "b/z/3"]), ScanCache::default());
    let (mut options, mut trees) = (ScanOptions::default().page_bytes(1), Vec::new());
    loop {
        let page = disk.scan(&options, &cache);
        assert_eq!(page.trees.len(), 1);
        options.known.push(Digest::of(&page.trees[0]));
        trees.extend(page.trees);
        if !page.truncated {
            break;
        }
    }
    assert_eq!(trees, disk.scan(&ScanOptions::default(), &cache).trees);
}

#[test]
fn what_is_left_out_is_reported() {
    let deep = "d/".repeat(300) + "f";
    let disk = Disk::with(&["big", "src/a.o", ".sandbox-tmp-1", &deep]);
    let options = ScanOptions::default().exclude(["*.o"]).max_file_size(2);
    let scan = disk.scan(&options, &ScanCache::default());
    let too_deep = Skipped::new(&deep[..2 * 256 - 1], SkipReason::TooDeep);
    assert_eq!(scan.skipped, [Skipped::new("big", SkipReason::TooLarge), too_deep]);
    assert_eq!(scan.holding_excluded, ["src"]);
}

#[test]
fn a_tree_has_one_encoding() {
    let link = |name: &str| Entry::new(name, Item::Symlink { target: "t".into() });
    let tree = Tree::new(vec![link("b"), link("a")]).unwrap();
    assert_eq!(tree.encoded()[..], *b"sandbox-tree 1\n\x01al\0\x01t\x01bl\0\x01t");
    assert_eq!(Tree::decode(tree.encoded().clone()).unwrap(), tree);
    let refused: [&[u8]; 10] = [
        b"\x01bl\0\x01t\x01al\0\x01t",
        b"\x01al\0\x01t\x01al\0\x01t",
        b"\x02..l\0\x01t",
        b"\x01.l\0\x01t",
        b"\x03a/bl\0\x01t",
        b"\0l\0\x01t",
        b"\x01al\0\0",
        b"\x01al\0\x01\0",
        b"\x01al\0\x02t",
        b"\x01ap\0\x01t",
    ];
    for entries in refused {
        let encoded = [b"sandbox-tree 1\n", entries].concat();
        assert!(Tree::decode(encoded.into()).is_err(), "{}", entries.escape_ascii());
    }
}

#[test]
fn a_few_trees_cannot_spell_endless_paths() {
    let double = |tree: &Tree| {
        Tree::new(["a", "b"].map(|it| Entry::new(it, tree.as_item(0o755))).into()).ok()
    };
    let largest = std::iter::successors(Some(Tree::default()), double).last().unwrap();
    assert!((TREE_ENTRIES / 2..=TREE_ENTRIES).contains(&largest.totals().entries));
}
