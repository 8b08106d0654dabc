//! Patches as git and diff really write them.

use sandbox_core::prelude::*;
use sandbox_tests::TestResult;

use super::{Agent, Case, list};

pub(super) const CASES: &[Case] =
    list![what_git_writes_gives_gits_tree, what_diff_writes_gives_the_new_tree];

const BEFORE: &str = r#"
seq 1 300 > text; seq 400 700 > moved; seq 800 999 > original; seq 1 200 | rev > left; seq 2000 2300 > right
printf 'a\r\nb\r\nc' > crlf; printf '\357\273\277x\n' > bom; printf 'caf\351\n' > latin; printf -- '-- a\n' > sql
echo 1 > 'sp ace'; echo 1 > 'é "q"'; echo 1 > "$(printf 'tab\there')"; echo gone > gone; : > empty; echo x > mode
mkdir dir; echo 1 > dir/in; echo 2 > file; echo 3 > tolink; ln -s text link; ln -s dir dirlink
python3 -c 'import random; random.seed(1); open("big", "wb").write(random.randbytes(200000))'; printf '\0a' > small
"#;

const TEXT_CHANGES: &str = r#"
sed -i -e 1d -e '150s/$/x/' -e '$a end' text; printf 'a\r\nB\r\nc\r\n' > crlf; printf '\357\273\277y' > bom
printf 'th\351\n' > latin; printf '++ b\n' > sql; rm gone; mkdir -p new/deep; echo n > new/deep/file
for name in 'sp ace' 'é "q"' tab*; do echo 2 >> "$name"; done
"#;

const OTHER_CHANGES: &str = r#"
mv moved 'mo ved'; echo more >> 'mo ved'; cp original copy; sed -i 3d original; mv left t; mv right left; mv t right
rm empty; : > blank; chmod +x mode; rm -r dir file tolink dirlink; echo 1 > dir; mkdir file dirlink; echo 4 > file/in
echo 5 > dirlink/in; ln -s text tolink; ln -sfn crlf link
printf XYZ | dd of=big bs=1 seek=100000 conv=notrunc status=none; printf '\0b' > small; printf '\0new' > binary
"#;

async fn what_git_writes_gives_gits_tree(agent: &Agent) -> TestResult {
    let (commit, tree) = (
        "git add -A; git -c user.name=a -c user.email=a@example.com commit -qm",
        "git add -A; git write-tree",
    );
    agent.sh(&format!("set -e; git init -q; {BEFORE} {commit} one; git tag one")).await?;
    agent.sh(&format!("set -e; {TEXT_CHANGES} {commit} '- a bullet'; {OTHER_CHANGES} echo z >> text; {commit} three; git tag last")).await?;
    let expected = agent.sh(tree).await?;
    for command in [
        "diff one last --no-renames",
        // Not `-B`: for a file that becomes a link it writes a patch that git itself refuses.
        "diff one last -M -C",
        "diff one last -U0",
        "diff one last --no-prefix -U9",
        "-c core.quotePath=false diff one last --src-prefix=i/ --dst-prefix=w/",
        "format-patch --stdout one..last",
        "log -p --reverse --stat one..last",
    ] {
        let patch = agent.session.exec_command(&format!("git {command} --binary"), None).await?;
        agent.sh("git reset -q --hard one; git clean -qfd").await?;
        agent
            .session
            .apply_patch(patch.checked()?)
            .await
            .map_err(|error| format!("{command}: {error:#}"))?;
        assert_eq!(agent.sh(tree).await?, expected, "{command}");
        assert!(agent.session.apply_patch(patch.checked()?).await.is_err(), "{command}, twice");
    }
    let patch = agent.sh("git diff --binary one last -- small").await?;
    assert_eq!(
        agent.session.apply_patch(patch).await.unwrap_err().kind(),
        ErrorKind::PatchRejected
    );
    Ok(())
}

async fn what_diff_writes_gives_the_new_tree(agent: &Agent) -> TestResult {
    agent
        .sh(&format!("set -e; {BEFORE} cp -a . /tmp/old; {TEXT_CHANGES} cp -a . /tmp/new"))
        .await?;
    for command in
        ["diff --no-dereference -ruN old new", "TZ=EST5 diff --no-dereference -rpN -U1 old new"]
    {
        let patch = agent.session.exec_command(command, Some("/tmp")).await?;
        agent.sh("rm -r ./*; cp -a /tmp/old/. .").await?;
        agent.session.apply_patch(patch.stdout.bytes()).await?;
        assert_eq!(agent.sh("diff -r . /tmp/new || true").await?, "", "{command}");
    }
    Ok(())
}
