//! Which of bashkit's utilities are used, and with which flags. The shell parity test compares each
//! flag here with the real program.

use bstr::ByteSlice;

use super::text::Coding;
use crate::utility::{Outcome, Tool};

/// Name, whether it handles bytes itself, and flags.
const CATALOG: &[(&str, bool, &str)] = &[
    ("awk", false, "F= v= f="),
    ("base64", true, "d,decode w,wrap="),
    ("comm", false, "1 2 3"),
    ("cut", false, "d,delimiter= f,fields= c,characters= b,bytes= s,only-delimited complement"),
    ("date", true, "u,utc d,date="),
    ("diff", false, "u q,brief r,recursive"),
    ("expr", false, ""),
    ("gunzip", true, "c k f"),
    ("gzip", true, "c d k f"),
    ("md5sum", true, "c,check"),
    ("nl", false, "b= w= s= v="),
    ("od", true, "A= t= c v N= j="),
    ("paste", false, "s,serial d,delimiters="),
    ("patch", false, "p= R i="),
    ("sed", false, "n,quiet,silent E,r,regexp-extended e,expression= f,file= i s z"),
    ("sha1sum", true, "c,check"),
    ("sha256sum", true, "c,check"),
    ("sha512sum", true, "c,check"),
    (
        "sort",
        false,
        "r,reverse n,numeric-sort u,unique f,ignore-case h,human-numeric-sort V,version-sort s,stable z k,key= t,field-separator= o,output=",
    ),
    ("tac", false, ""),
    ("tar", true, "c x t z f= C="),
    ("uniq", false, "c,count d,repeated u,unique i,ignore-case"),
];

pub(in crate::utility) fn names() -> impl Iterator<Item = &'static str> {
    CATALOG.iter().map(|entry| entry.0)
}

pub(super) struct Plan {
    pub(super) args: Vec<Vec<u8>>,
    pub(super) coding: Coding,
    pub(super) reads_stdin: bool,
}

pub(super) fn plan(tool: &mut Tool) -> Outcome<Plan> {
    let Some(&(name, raw, known)) = CATALOG.iter().find(|entry| entry.0 == tool.name) else {
        return tool.refuse("at all");
    };
    let args = tool.args.clone();
    match name {
        "expr" => tool.args.clear(),
        "sed" => {
            tool.args.iter_mut().filter(|it| it.starts_with(b"-i.")).for_each(|it| it.truncate(2))
        }
        "tar" => tool
            .args
            .iter_mut()
            .take(1)
            .filter(|it| !it.starts_with(b"-"))
            .for_each(|it| it.insert(0, b'-')),
        _ => {}
    }
    let flags = tool.flags(known)?;
    let script = usize::from(matches!(name, "awk" | "sed") && !flags.any("e f"));
    let files = flags.operands.get(script..).unwrap_or_default();
    let reads_stdin = match name {
        "date" | "expr" => false,
        "patch" => !flags.has("i"),
        "tar" => !flags.has("c") && flags.value("f").is_none_or(|it| it == b"-"),
        _ => files.is_empty() || files.iter().any(|it| it == b"-" || it == b"/dev/stdin"),
    };
    let coding = match name {
        _ if raw => Coding::Raw,
        "sed" if tool.is_utf8() => Coding::Utf8,
        _ => Coding::Bytes,
    };
    Ok(Plan { args, coding, reads_stdin })
}

/// Whether a complaint is about what bashkit lacks, and not one that the real program would make.
pub(super) fn is_own_limit(complaint: &[u8]) -> bool {
    let signs = [
        "invalid option",
        "unrecognized option",
        "unknown option",
        "unsupported",
        "not supported",
        "limit",
        "exceeded",
        "unexpectedly",
    ];
    signs.iter().any(|sign| complaint.contains_str(sign))
}
