//! A pod that cannot start fails early, with the cluster's reason, and leaves nothing.

use libtest_mimic::Trial;
use sandbox_core::manifest::ManifestBuilder;
use sandbox_core::prelude::*;
use sandbox_core::{Finding, Health};
use sandbox_kubernetes::KubernetesBuilder;
use tokio::net::TcpListener;

use super::scene::{Outcome, Scene, eventually, on_cluster};

pub(super) fn trials() -> Vec<Trial> {
    on_cluster![
        an_image_that_cannot_be_pulled,
        a_pod_that_no_node_can_take,
        a_full_quota,
        an_admission_rule,
        mistakes_in_the_options_and_the_user,
        doctor_names_a_missing_permission,
    ]
}

async fn refused(
    scene: &Scene,
    builder: KubernetesBuilder,
    manifest: ManifestBuilder,
    (kind, reason): (ErrorKind, &str),
) -> Outcome {
    let error = builder.connect().await?.provision(&manifest.build()?).await.unwrap_err();
    assert!(error.kind() == kind && format!("{error:#}").contains(reason), "{error:?}");
    assert_eq!(scene.pods().await?.len(), 0);
    Ok(())
}

async fn an_image_that_cannot_be_pulled(scene: &mut Scene) -> Outcome {
    let registry = TcpListener::bind((scene.cluster.host_address(), 0)).await?;
    let image = format!("{}/missing:1", registry.local_addr()?);
    tokio::spawn(async move { while registry.accept().await.is_ok() {} });
    let pull = "spec: {containers: [{name: sandbox, imagePullPolicy: IfNotPresent}]}";
    let (builder, manifest) = (scene.builder().pod_patch(pull), scene.manifest().image(&image));
    refused(scene, builder, manifest, (ErrorKind::ImageNotFound, &image)).await?;
    let builder = scene.builder().installer_image(&image);
    refused(scene, builder, scene.manifest(), (ErrorKind::ImageNotFound, "installer_image")).await
}

async fn a_pod_that_no_node_can_take(scene: &mut Scene) -> Outcome {
    let builder =
        scene.builder().node_selector("pool", "none").scheduling_timeout(Default::default());
    refused(scene, builder, scene.manifest(), (ErrorKind::Unavailable, "didn't match")).await
}

async fn a_full_quota(scene: &mut Scene) -> Outcome {
    scene.move_out().await?;
    scene.kubectl("create quota none --hard pods=0").await?;
    let counted = "get quota none -o jsonpath={.status.used.pods}";
    eventually(async || scene.kubectl(counted).await.is_ok_and(|used| used == "0")).await?;
    let expected = (ErrorKind::LimitExceeded, "exceeded quota: none");
    refused(scene, scene.builder(), scene.manifest(), expected).await
}

async fn an_admission_rule(scene: &mut Scene) -> Outcome {
    let manifest = scene.manifest().add_capability("SYS_ADMIN");
    refused(scene, scene.builder(), manifest, (ErrorKind::PermissionDenied, "PodSecurity")).await
}

async fn mistakes_in_the_options_and_the_user(scene: &mut Scene) -> Outcome {
    let builder = scene.builder().runtime_class("missing");
    refused(
        scene,
        builder,
        scene.manifest(),
        (ErrorKind::PermissionDenied, "\"missing\" not found"),
    )
    .await?;
    let builder = scene.builder().pod_patch("spec: {priorityClas: low}");
    refused(scene, builder, scene.manifest(), (ErrorKind::InvalidInput, "spec.priorityClas"))
        .await?;
    let manifest = scene.manifest().user("stranger");
    refused(scene, scene.builder(), manifest, (ErrorKind::InvalidInput, "no \"stranger\"")).await
}

async fn doctor_names_a_missing_permission(scene: &mut Scene) -> Outcome {
    scene.move_out().await?;
    let client = scene.client().await?;
    let faults = async || -> Vec<Finding> {
        client.diagnose().await.into_iter().filter(|it| it.health != Health::Good).collect()
    };
    assert_eq!(faults().await, []);
    scene
        .kubectl(r#"patch role sandbox --type json -p [{"op":"remove","path":"/rules/1"}]"#)
        .await?;
    eventually(async || !faults().await.is_empty()).await?;
    let fault = faults().await.remove(0);
    assert!(fault.detail.ends_with("cannot get pods/exec, create pods/exec"), "{fault:?}");
    refused(scene, scene.builder(), scene.manifest(), (ErrorKind::PermissionDenied, "pods/exec"))
        .await
}
