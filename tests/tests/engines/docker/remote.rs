//! Ways to reach an engine, and answers that only other engines give.

use std::sync::{Arc, Mutex};

use sandbox_core::SandboxState;
use sandbox_core::prelude::*;
use sandbox_docker::DockerClient;
use sandbox_tests::{DockerEnv, TestResult};
use serde_json::json;
use tokio::net::{TcpListener, UnixStream};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig, crypto};

use super::proxy::{Proxy, Treatment, engine_socket};
use super::{child, cli, kind, stdout};

trials![
    tls_checks_both_sides,
    the_current_context_is_followed,
    requests_carry_the_negotiated_version,
    podmans_stopped_state_is_listed,
];

/// A folder with a new authority, and one certificate that serves as the server's and the client's.
fn certificates() -> TestResult<tempfile::TempDir> {
    let folder = tempfile::tempdir()?;
    let script = "new='openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256'
        $new -subj /CN=authority -keyout ca.key -out ca.pem &&
        $new -subj /CN=engine -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key \
            -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    let made =
        std::process::Command::new("sh").args(["-c", script]).current_dir(&folder).output()?;
    assert!(made.status.success(), "{made:?}");
    Ok(folder)
}

async fn tls_checks_both_sides(env: DockerEnv) -> TestResult {
    let (ours, strangers) = (certificates()?, certificates()?);
    let file = |name| ours.path().join(name);
    #[allow(deprecated)]
    let (provider, mut roots) =
        (Arc::new(crypto::ring::default_provider()), RootCertStore::empty());
    roots.add(CertificateDer::from_pem_file(file("ca.pem"))?)?;
    let config = ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider).build()?,
        )
        .with_single_cert(
            vec![CertificateDer::from_pem_file(file("cert.pem"))?],
            PrivateKeyDer::from_pem_file(file("key.pem"))?,
        )?;
    let (acceptor, listener) = (
        tokio_rustls::TlsAcceptor::from(Arc::new(config)),
        TcpListener::bind("127.0.0.1:0").await?,
    );
    let (host, engine) = (format!("tcp://{}", listener.local_addr()?), engine_socket().await?);
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let (accept, engine) = (acceptor.accept(socket), engine.clone());
            tokio::spawn(async {
                tokio::io::copy_bidirectional(
                    &mut accept.await?,
                    &mut UnixStream::connect(engine).await?,
                )
                .await
            });
        }
    });
    let with = |folder: &tempfile::TempDir| {
        DockerClient::builder()
            .namespace(env.namespace.clone())
            .host(&host)
            .certificates(folder.path())
            .connect()
    };
    let sandbox = with(&ours).await?.sandbox(&env.manifest().build()?);
    assert_eq!(stdout(&sandbox, "echo ok").await?, "ok\n");
    assert_eq!(kind(with(&strangers).await), Some(ErrorKind::Unavailable));
    Ok(sandbox.close().await?)
}

async fn the_current_context_is_followed(env: DockerEnv) -> TestResult {
    let (proxy, config) = (Proxy::start().await?, tempfile::tempdir()?);
    let folder = format!("--config={}", config.path().display());
    cli(&[&folder, "context", "create", "near", &format!("--docker=host={}", proxy.host())])
        .await?;
    cli(&[&folder, "context", "use", "near"]).await?;
    let hit = proxy.treat_nth(0, Treatment::Pass);
    let mut command = child::command(&env.namespace, "provision", &env.image)?;
    let line = child::first_line(
        &mut command.env("DOCKER_CONFIG", config.path()).env_remove("DOCKER_HOST").spawn()?,
    )
    .await?;
    assert!(line.ends_with("present") && hit.lock().unwrap().is_some(), "{line}");
    Ok(())
}

async fn requests_carry_the_negotiated_version(env: DockerEnv) -> TestResult {
    let (proxy, paths) = (Proxy::start().await?, Arc::new(Mutex::new(Vec::new())));
    let client = DockerClient::builder()
        .namespace(env.namespace.clone())
        .host(proxy.host())
        .connect()
        .await?;
    let seen = paths.clone();
    proxy.set(move |head| {
        seen.lock().unwrap().push(head.split(' ').nth(1).unwrap().to_owned());
        Treatment::Pass
    });
    client.stop(&client.provision(&env.manifest().build()?).await?).await?;
    let paths = paths.lock().unwrap();
    assert!(paths.len() > 5 && paths.iter().all(|path| path.starts_with("/v1.")), "{paths:?}");
    Ok(())
}

async fn podmans_stopped_state_is_listed(env: DockerEnv) -> TestResult {
    let (proxy, handle) =
        (Proxy::start().await?, env.client.provision(&env.manifest().build()?).await?);
    let real: serde_json::Value = serde_json::from_str(&cli(&["inspect", handle.id()]).await?)?;
    let listing = json!([{"Id": real[0]["Id"], "Names": [real[0]["Name"]], "Labels": real[0]["Config"]["Labels"], "State": "stopped", "Mounts": null}]);
    proxy.set(move |head| {
        if head.contains("/containers/json") {
            Treatment::Answer(200, listing.to_string())
        } else {
            Treatment::Pass
        }
    });
    let client = DockerClient::builder()
        .namespace(env.namespace.clone())
        .host(proxy.host())
        .connect()
        .await?;
    assert_eq!(client.sandboxes().await?[0].state, SandboxState::Stopped);
    Ok(())
}
