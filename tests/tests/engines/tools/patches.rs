//! Whole patches.

use futures::future::try_join_all;
use sandbox_core::prelude::*;
use sandbox_tests::TestResult;
use sandbox_tools::Toolset;
use serde_json::json;

use super::{Agent, Case, list};

pub(super) const CASES: &[Case] = list![
    a_patch_changes_all_of_its_files_or_none,
    a_patch_keeps_the_bytes_that_it_does_not_change,
    a_patch_follows_links_but_stays_in_the_workspace,
    concurrent_edits_and_patches_lose_nothing,
];

fn envelope(body: &str) -> String {
    format!("*** Begin Patch\n{body}\n*** End Patch")
}

async fn a_patch_changes_all_of_its_files_or_none(agent: &Agent) -> TestResult {
    agent.sh("echo k > k; printf 'one\\ntwo\\n' > f; chmod 750 f").await?;
    let patch = |old| {
        json!({ "patch": envelope(&format!(
        "*** Add File: d/n\n+n\n*** Delete File: k\n*** Update File: f\n*** Move to: g\n one\n-{old}\n+2"
    )) })
    };
    assert_eq!(
        agent.error("ApplyPatch", patch("too")).await,
        "Error: f: hunk 1 (line 7 of the patch) expects this line:\n       | too\nThe nearest text is:\n     \
         1 | one\n>    2 | two\nHint: read the file again, and copy the context and the removed lines from it exactly"
    );
    for taken in ["*** Add File: k\n+x", "*** Update File: f\n*** Move to: k"] {
        assert_eq!(
            agent.session.apply_patch(envelope(taken)).await.unwrap_err().kind(),
            ErrorKind::AlreadyExists
        );
    }
    agent.session.check_patch(envelope("*** Delete File: k")).await?;
    assert_eq!(agent.sh("ls -A; cat f k").await?, "f\nk\none\ntwo\nk\n");

    assert_eq!(
        agent.ok("ApplyPatch", patch("two")).await,
        "Applied the patch:\nA d/n (+1 -0)\nD k\nR f -> g (+1 -1)\n"
    );
    assert_eq!(agent.sh("ls -A; cat d/n g").await?, "d\ng\nn\none\n2\n");
    assert_eq!(agent.session.metadata("g").await?.mode, 0o750);
    Ok(())
}

async fn a_patch_keeps_the_bytes_that_it_does_not_change(agent: &Agent) -> TestResult {
    let update = |hunk| envelope(&format!("*** Update File: f\n{hunk}"));
    let cases: [(&[u8], _, &[u8]); 5] = [
        (
            b"\xef\xbb\xbfa\r\nb",
            "--- f\n+++ f\n@@ -1 +1 @@\n-a\n+c\n".to_owned(),
            b"\xef\xbb\xbfc\r\nb",
        ),
        (b"a\nb\n", update("@@ a\n+x"), b"a\nx\nb\n"),
        (b"A\nf\nx\nB\nf\nx\n", update("@@ B\n@@ f\n-x\n+y"), b"A\nf\nx\nB\nf\ny\n"),
        (b"\tk\nv\n", update("     k\n-v\n+w"), b"\tk\nw\n"),
        (
            b"\xfc\na\n",
            "```diff\n--- a/f\n+++ b/f\n@@ -5,7 +5,9 @@\n-a\n+b\n```".to_owned(),
            b"\xfc\nb\n",
        ),
    ];
    let openai = agent.with(Toolset::openai(&*agent.session)?);
    for (before, patch, after) in cases {
        agent.session.write_file("f", before).await?;
        openai.ok("apply_patch", patch.into()).await;
        assert_eq!(agent.session.read_file("f").await?, after);
    }
    Ok(())
}

async fn a_patch_follows_links_but_stays_in_the_workspace(agent: &Agent) -> TestResult {
    agent.sh("mkdir d; printf 'a\\nb\\nc\\n' > d/f; ln -s d/f l; ln -s /workspace/d e; ln -s /tmp out").await?;
    let three_names = "*** Update File: l\n-a\n+A\n*** Update File: e/f\n-b\n+B\n*** Update File: /workspace/d/../d/f\n-c\n+C";
    agent.session.apply_patch(envelope(three_names)).await?;
    assert_eq!(agent.sh("cat d/f; readlink l").await?, "A\nB\nC\nd/f\n");
    for path in ["../x", "/tmp/x", "out/x", "new/../../x"] {
        let error = agent
            .session
            .apply_patch(envelope(&format!("*** Add File: {path}\n+x")))
            .await
            .unwrap_err();
        assert_eq!(error.kind(), ErrorKind::OutsideWorkspace, "{path}");
    }
    let through_its_own_link = "diff --git a/n b/n\nnew file mode 120000\n--- /dev/null\n+++ b/n\n@@ -0,0 +1 @@\n+/tmp\n\
        \\ No newline at end of file\n--- /dev/null\n+++ b/n/x\n@@ -0,0 +1 @@\n+x\n";
    let error = agent.session.apply_patch(through_its_own_link).await.unwrap_err();
    assert_eq!(
        (error.kind(), agent.session.exists("n").await?),
        (ErrorKind::OutsideWorkspace, false)
    );
    Ok(())
}

async fn concurrent_edits_and_patches_lose_nothing(agent: &Agent) -> TestResult {
    let lines = |word: &str| (10..22).map(|number| format!("{word}{number}\n")).collect::<String>();
    agent.session.write_file("f", lines("old")).await?;
    let change = |number: u8| {
        match number % 2 {
        0 => agent.tools.call("Edit", json!({ "path": "f", "old_string": format!("old{number}"), "new_string": format!("new{number}") })),
        _ => agent.tools.call("ApplyPatch", json!({ "patch": envelope(&format!("*** Update File: f\n-old{number}\n+new{number}")) })),
    }
    };
    assert!(try_join_all((10..22).map(change)).await?.iter().all(|output| !output.is_error));
    assert_eq!(agent.session.read_text("f").await?, lines("new"));
    Ok(())
}
