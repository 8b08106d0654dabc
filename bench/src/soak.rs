pub(crate) async fn run(_part: Option<&str>) -> crate::Result {
    Ok(())
}
