//! The file sections of unified and git diffs.

use super::input::{Input, are_names, malformed};
use super::limits::TOTAL_BYTES;
use super::model::{Body, FilePatch, Hunk, Mode, Operation};
use super::names::{self, Side};
use super::{Allowance, binary, hunks};
use crate::{Result, SandboxError};

/// The sections of each commit.
pub(super) fn parse(input: &mut Input<'_>) -> Result<Vec<Vec<FilePatch>>> {
    let (mut commits, mut files) = (Vec::new(), Vec::new());
    let mut inflated = Allowance::new(TOTAL_BYTES, "inflated bytes");
    while let Some(line) = input.peek() {
        if let Some(names) = input.take("diff --git ") {
            files.push(git_section(input, names, &mut inflated)?);
        } else if let Some(sides) = sides(input)? {
            files.push(plain_section(input, sides)?);
        } else if let Some(problem) = refusal(line) {
            return Err(input.error(problem));
        } else {
            if starts_a_commit(line) && !files.is_empty() {
                commits.push(std::mem::take(&mut files));
            }
            input.advance(1);
        }
    }
    commits.push(files);
    Ok(commits)
}

/// Why a line between sections cannot be passed over: a change would be lost.
fn refusal(line: &[u8]) -> Option<&'static str> {
    if line.starts_with(b"@@ -") || line.trim_ascii_end() == b"@@" {
        Some("this hunk belongs to no file; put `--- old` and `+++ new` lines right before it")
    } else if line.starts_with(b"diff --cc ") || line.starts_with(b"diff --combined ") {
        Some("a merge's combined diff cannot be applied; diff against one parent")
    } else if line.trim_ascii_end() == b"***************" {
        Some("this is a context diff; make a unified one with `diff -u`")
    } else if line.starts_with(b"Binary files ") && line.ends_with(b" differ") {
        Some("the binary file's content is missing; make the patch with `git diff --binary`")
    } else {
        None
    }
}

fn starts_a_commit(line: &[u8]) -> bool {
    let hash = line.strip_prefix(b"From ").or_else(|| line.strip_prefix(b"commit "));
    hash.and_then(|hash| hash.get(..40)).is_some_and(|hash| hash.iter().all(u8::is_ascii_hexdigit))
}

/// Takes a `---` and `+++` pair, if that is next.
fn sides(input: &mut Input<'_>) -> Result<Option<(Side, Side)>> {
    let [old, new, ..] = *input.rest() else { return Ok(None) };
    if !are_names(old, Some(new)) {
        return Ok(None);
    }
    let sides = Side::parse(&old[4..]).zip(Side::parse(&new[4..]));
    let sides = sides.filter(|(old, new)| !(old.is_null() && new.is_null()));
    let sides = sides.ok_or_else(|| input.error("the file's name is missing or badly quoted"))?;
    input.advance(2);
    Ok(Some(sides))
}

fn plain_section(input: &mut Input<'_>, (old, new): (Side, Side)) -> Result<FilePatch> {
    let hunks = hunks::parse(input, false)?;
    let only = |test: fn(&Hunk) -> bool| matches!(&hunks[..], [hunk] if test(hunk));
    let from_nothing = only(|hunk| hunk.start == Some(0) && hunk.before().is_empty());
    let operation = if old.is_null() {
        Operation::Create
    } else if new.is_null()
        || new.dated_at_epoch && only(|hunk| hunk.start == Some(0) && hunk.after().is_empty())
    {
        Operation::Delete
    } else if from_nothing {
        Operation::Fill
    } else {
        Operation::Modify
    };
    let mut names = names::candidates(&old, &new).into_iter();
    let file = FilePatch::new(names.next().unwrap_or_default(), operation, Body::Text(hunks));
    Ok(FilePatch { other_names: names.collect(), ..file })
}

fn git_section(input: &mut Input<'_>, line: &[u8], inflated: &mut Allowance) -> Result<FilePatch> {
    let at = input.number() - 1;
    let (mut operation, mut mode, mut target, mut indexed) = (Operation::Modify, None, None, false);
    loop {
        let here = input.number();
        let name = |text| names::whole(text).ok_or_else(|| malformed(here, "a bad file name"));
        if let Some(text) = input.take("new file mode ") {
            (operation, mode) = (Operation::Create, Some(parse_mode(text, here)?));
        } else if let Some(text) = input.take("deleted file mode ") {
            (operation, mode) = (Operation::Delete, Some(parse_mode(text, here)?));
        } else if let Some(text) = input.take("new mode ") {
            mode = Some(parse_mode(text, here)?);
        } else if let Some(text) = input.take("rename from ") {
            operation = Operation::Rename(name(text)?);
        } else if let Some(text) = input.take("copy from ") {
            operation = Operation::Copy(name(text)?);
        } else if let Some(text) = input.take("rename to ").or_else(|| input.take("copy to ")) {
            target = Some(name(text)?);
        } else if let Some(text) = input.take("index ") {
            indexed = true;
            // A mode here is one that stays, so it matters only as the file's type.
            let kept = text.trim_ascii().split(|byte| *byte == b' ').nth(1);
            let kept = kept.map(|text| parse_mode(text, here)).transpose()?;
            mode = mode.or(kept.filter(|kept| *kept == Mode::Symlink));
        } else if ["old mode ", "similarity index ", "dissimilarity index "]
            .iter()
            .all(|header| input.take(header).is_none())
        {
            break;
        }
    }
    if target.is_some() != matches!(operation, Operation::Rename(_) | Operation::Copy(_)) {
        return Err(malformed(at, "a rename or copy needs both its `from` and its `to` line"));
    }
    let mut path = target.or_else(|| names::of_git_line(line.trim_ascii_start()));
    let body = if let Some((old, new)) = sides(input)? {
        if old.is_null() {
            operation = Operation::Create;
        } else if new.is_null() {
            operation = Operation::Delete;
        }
        path = path.or_else(|| match &names::candidates(&old, &new)[..] {
            [_, _] if operation == Operation::Modify => None,
            names => names.first().cloned(),
        });
        Body::Text(hunks::parse(input, indexed)?)
    } else if input.take("GIT binary patch").is_some() {
        Body::Binary(binary::parse(input, inflated)?)
    } else if input.peek().is_some_and(|line| line.starts_with(b"@@")) {
        Body::Text(hunks::parse(input, indexed)?)
    } else if operation == Operation::Delete && input.take("Binary files ").is_some() {
        Body::Unstated
    } else if let Some(problem) = input.peek().and_then(refusal) {
        return Err(input.error(problem));
    } else if operation == Operation::Modify && mode.is_none_or(|mode| mode == Mode::Symlink) {
        return Err(malformed(at, "the file's section holds no change; is the patch cut short?"));
    } else {
        Body::Unstated
    };
    let path = path.ok_or_else(|| {
        malformed(at, "the two names differ, but `rename from` and `rename to` lines are missing")
    })?;
    Ok(FilePatch { mode, from_git: true, ..FilePatch::new(path, operation, body) })
}

fn parse_mode(text: &[u8], line: usize) -> Result<Mode, SandboxError> {
    let text = std::str::from_utf8(text.trim_ascii()).unwrap_or_default();
    match u32::from_str_radix(text, 8) {
        Ok(0o120_000) => Ok(Mode::Symlink),
        Ok(0o160_000) => Err(malformed(line, "a submodule cannot be patched")),
        Ok(mode @ 0o100_000..=0o107_777) if mode & 0o100 == 0 => Ok(Mode::Plain),
        Ok(0o100_000..=0o107_777) => Ok(Mode::Executable),
        _ => Err(malformed(line, "the mode must be 100644, 100755 or 120000")),
    }
}
