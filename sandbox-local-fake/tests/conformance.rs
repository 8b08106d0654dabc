//! The conformance suite, on the fake.

use std::process::ExitCode;

use sandbox_core::manifest::GitRef;
use sandbox_core::{Manifest, Result};
use sandbox_local_fake::{Call, FakeClient, Files, Image};
use sandbox_testkit::{Conformance, Program, SpecialImage};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

const REPOSITORY: &str = "https://example.com/fixture.git";

fn main() -> ExitCode {
    let as_user = Manifest::builder().user("1000:1000").shell(["bash", "-c"]).build();
    let mut trials = suite("fake::sh_as_root").paused_clock().trials();
    let second = suite("fake::bash_as_user").paused_clock().skip_slow();
    trials.extend(
        second.manifest_with(move || as_user.clone().map_err(|it| it.to_string())).trials(),
    );
    libtest_mimic::run(&libtest_mimic::Arguments::from_args(), trials).exit_code()
}

fn suite(name: &str) -> Conformance {
    let engine = || {
        let world = world();
        move |namespace, policy| {
            std::future::ready(
                world.clone().map(|it| it.reconnect().namespace(namespace).policy(policy)),
            )
        }
    };
    Conformance::per_case(name, engine)
        .git_repo(REPOSITORY)
        .program(Program::EchoServer, "echo-server")
        .program(Program::HttpServer, "http-server")
        .images(|kind| match kind {
            SpecialImage::User1000 => Ok("user-1000".into()),
            _ => Err("the fake's images have no entrypoint or volume, and always a shell".into()),
        })
}

fn world() -> Result<FakeClient> {
    let client = FakeClient::new();
    client.register_image("user-1000", Image::default().user("1000"))?;
    client.register_repo(REPOSITORY, GitRef::Default, Files::new().file("branch.txt", "main\n"));
    for reference in [GitRef::Branch("next".into()), GitRef::Rev("next".into())] {
        client.register_repo(REPOSITORY, reference, Files::new().file("branch.txt", "next\n"));
    }
    client.script_fn("echo-server", echo_server);
    client.script_fn("http-server", http_server);
    Ok(client)
}

fn port(call: &Call) -> u16 {
    call.env("PORT").and_then(|port| port.parse().ok()).unwrap_or_default()
}

async fn echo_server(call: Call) -> Result<u8> {
    let (listener, mut connections) = (call.listen(port(&call))?, tokio::task::JoinSet::new());
    loop {
        let (mut reader, mut writer) = tokio::io::split(listener.accept().await);
        connections.spawn(async move { tokio::io::copy(&mut reader, &mut writer).await });
    }
}

async fn http_server(call: Call) -> Result<u8> {
    let listener = call.listen(port(&call))?;
    loop {
        let (mut stream, mut request) = (BufReader::new(listener.accept().await), String::new());
        while stream.read_line(&mut request).await? > 2 {}
        if let Some(path) = request.split(' ').nth(1) {
            let body = call.read_file(path.trim_start_matches('/')).await?;
            stream.write_all(&[b"HTTP/1.0 200 OK\r\n\r\n", &body[..]].concat()).await?;
        }
    }
}
