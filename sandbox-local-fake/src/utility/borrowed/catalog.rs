//! Which of bashkit's utilities are used, and the uses in which they agree with the real programs.
//! The shell parity test compares each flag here.

use bstr::ByteSlice;
use sandbox_fs::Symlinks;

use super::text::Coding;
use crate::flags::Flags;
use crate::kernel::how_to_script;
use crate::shell::without_dots;
use crate::tree::{Access, Open};
use crate::utility::{Outcome, Tool, fatal};

/// Name, whether it handles bytes itself, and flags.
const CATALOG: &[(&str, bool, &str)] = &[
    ("awk", false, "F= v= f="),
    ("base64", true, "d,decode w,wrap="),
    ("cut", false, "d,delimiter= f,fields= c,characters= b,bytes= s,only-delimited complement"),
    ("date", true, "u,utc d,date="),
    ("expr", false, ""),
    ("md5sum", true, "c,check"),
    ("nl", false, "b= w= s= v="),
    ("od", true, "A= t= c v N= j="),
    ("paste", false, "s,serial d,delimiters="),
    ("sha1sum", true, "c,check"),
    ("sha256sum", true, "c,check"),
    ("sha512sum", true, "c,check"),
    ("sort", false, SORT),
    ("tac", false, ""),
    ("uniq", false, "c,count d,repeated u,unique i,ignore-case"),
];
const SORT: &str = "r,reverse n,numeric-sort u,unique f,ignore-case h,human-numeric-sort \
    V,version-sort s,stable z k,key= t,field-separator= o,output=";
/// What bashkit's awk has and Debian's lacks, or does another way.
const NOT_MAWK: &str = "gensub asort patsplit systime strftime mktime IGNORECASE PROCINFO FPAT \
    FIELDWIDTHS BEGINFILE ENDFILE strtonum system( rand( \\s \\w \\S \\W \\y \\< \\x \\2 \\3";

pub(in crate::utility) fn names() -> impl Iterator<Item = &'static str> {
    CATALOG.iter().map(|entry| entry.0)
}

pub(super) struct Plan {
    pub(super) coding: Coding,
    pub(super) reads_stdin: bool,
}

pub(super) fn plan(tool: &Tool) -> Outcome<Plan> {
    let Some(&(name, raw, known)) = CATALOG.iter().find(|entry| entry.0 == tool.name) else {
        return tool.refuse(format!("({})", how_to_script(&tool.name.into())));
    };
    let flags = match name {
        "awk" => Flags::leading(name, known, &tool.args)?,
        "expr" => Flags::leading(name, known, &[])?,
        _ => tool.flags(known)?,
    };
    let paths =
        flags.operands.iter().skip((name == "awk" && !flags.has("f")).into()).map(Vec::as_slice);
    if let Some(path) = paths.chain(flags.value("o")).find(|path| !survives_tidying(tool, path)) {
        return tool.refuse(format!("of the path {}", path.as_bstr()));
    }
    if let Some(path) = flags.value("o") {
        // `sort` checks that it may read its inputs, and opens its output before it reads them.
        for input in flags.operands.iter().filter(|input| *input != b"-") {
            tool.cx.disk().access(&tool.cx.path(input), Access::Read)?;
        }
        tool.cx.disk().open(&tool.cx.path(path), Open::Overwrite, 0o666 & !tool.cx.umask)?;
    }
    let mut reads_stdin = reads_stdin(flags.operands.iter());
    match name {
        "awk" => reads_stdin = check_awk(tool, &flags)?,
        "cut"
            if flags.given.iter().any(|(flag, list)| {
                *flag != "d" && list.as_deref().is_some_and(counts_from_zero)
            }) =>
        {
            return fatal("fields and positions are numbered from 1");
        }
        "expr" if tool.args.len() > 3 => return tool.refuse("with more than one operator"),
        "date" if tool.env.get("TZ").is_some_and(|zone| zone != b"UTC") => {
            return tool.refuse("outside UTC");
        }
        "date" | "expr" => reads_stdin = false,
        _ => {}
    }
    let coding = match name {
        _ if raw => Coding::Raw,
        "nl" => Coding::BytesAndReturns,
        "expr" if tool.is_utf8() => Coding::Utf8,
        _ => Coding::Bytes,
    };
    Ok(Plan { coding, reads_stdin })
}

fn reads_stdin<'a>(files: impl Iterator<Item = &'a Vec<u8>>) -> bool {
    let mut files = files.peekable();
    files.peek().is_none() || files.any(|it| it == b"-" || it == b"/dev/stdin")
}

/// Whether a path leads to the same place once bashkit has struck out its `..` and its last slash.
fn survives_tidying(tool: &Tool, path: &[u8]) -> bool {
    let found = |path: &[u8]| tool.cx.stat(path, Symlinks::Follow).map(|inode| inode.number);
    let tidied = without_dots(&tool.cx.path(path).into());
    found(path) == found(&tidied)
}

fn counts_from_zero(list: &[u8]) -> bool {
    list.split(|byte| b",-".contains(byte)).any(|number| number == b"0")
}

/// Refuses what mawk would run another way, and says whether the program reads stdin.
fn check_awk(tool: &Tool, flags: &Flags) -> Outcome<bool> {
    let (inline, files) =
        flags.operands.split_at(flags.operands.len().min((!flags.has("f")).into()));
    let stored = flags.values("f").flat_map(|path| tool.cx.disk().read(&tool.cx.path(path)));
    let script = bstr::join("\n", inline.iter().cloned().chain(stored.map(|text| text.to_vec())));
    if let Some(word) = NOT_MAWK.split(' ').find(|word| script.contains_str(word)) {
        return tool.refuse(format!("with `{word}`"));
    } else if script
        .windows(3)
        .any(|it| matches!(it, [b'{', b'0'..=b'9', b'}' | b',' | b'0'..=b'9']))
    {
        return tool.refuse("with a counted repetition, which not every mawk has");
    } else if shadows_an_alternative(&script) {
        return tool.refuse("with an alternative that starts a later one; put the longer first");
    }
    let files = files.iter().filter(|file| !file.contains(&b'='));
    Ok((reads_stdin(files) && !only_begins(&script)) || script.contains_str("/dev/stdin"))
}

/// Whether a script has something like `a|ab`. POSIX takes the longest alternative, and bashkit the first.
fn shadows_an_alternative(script: &[u8]) -> bool {
    let mut choices = script.split(|byte| !byte.is_ascii_alphanumeric() && !b"|_".contains(byte));
    choices.any(|choice| {
        let words: Vec<_> = choice.split_str("|").filter(|word| !word.is_empty()).collect();
        let shadowed = |at: usize| {
            words[..at].iter().any(|it| words[at].len() > it.len() && words[at].starts_with(it))
        };
        (1..words.len()).any(shadowed)
    })
}

/// Whether an awk program is one `BEGIN` block that reads nothing.
fn only_begins(script: &[u8]) -> bool {
    let (script, mut depth) = (script.trim_ascii(), 0);
    let end = script.iter().position(|byte| {
        depth += i32::from(*byte == b'{') - i32::from(*byte == b'}');
        *byte == b'}' && depth == 0
    });
    script.starts_with(b"BEGIN") && end == Some(script.len() - 1) && !script.contains_str("getline")
}

/// Whether the real program is known to make this complaint too. Any other may be bashkit's own
/// limit, and is refused.
pub(super) fn is_faithful(complaint: &[u8]) -> bool {
    let known = [
        "No such file",
        "Permission denied",
        "Is a directory",
        "Not a directory",
        "Too many levels of symbolic links",
        "Read-only file system",
        "did NOT match",
        "expr: division by zero",
    ];
    known.iter().any(|sign| complaint.contains_str(sign))
}
