//! What a container said before it failed. A rollback removes the container, and its log with it.

use std::time::Duration;

use bollard::models::ContainerInspectResponse;
use bollard::query_parameters::LogsOptionsBuilder;
use futures_util::StreamExt;

use super::Engine;

const LONGEST: usize = 200;
const PATIENCE: Duration = Duration::from_secs(1);

impl Engine {
    /// Empty unless it has exited with an error, been restarted, or failed its health check.
    pub(super) async fn last_words(&self, container: &ContainerInspectResponse) -> String {
        let (Some(id), Some(state)) = (&container.id, &container.state) else { return String::new() };
        let check = state
            .health
            .as_ref()
            .filter(|health| health.failing_streak > Some(0) && state.running == Some(true));
        let text = if let Some(check) = check.and_then(|health| health.log.as_ref()?.last()) {
            check.output.clone().unwrap_or_default()
        } else if state.oom_killed == Some(true) {
            "out of memory".into()
        } else if state.exit_code.is_some_and(|code| code != 0) || container.restart_count > Some(0) {
            let lines = self
                .docker
                .logs(id, Some(LogsOptionsBuilder::new().stdout(true).stderr(true).tail("3").build()));
            let lines =
                lines.take(16).filter_map(|line| std::future::ready(line.ok().map(|line| line.to_string())));
            tokio::time::timeout(PATIENCE, lines.collect()).await.unwrap_or_default()
        } else {
            String::new()
        };
        let text = text.trim();
        text[text.ceil_char_boundary(text.len().saturating_sub(LONGEST))..].into()
    }
}
