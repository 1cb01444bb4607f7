//! What Podman's Docker-compatible API lacks or does differently.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use bollard::query_parameters::ExportImageOptions;
use covey_shared::pods::Pod;
use covey_shared::spec::Resource;
use futures_util::TryStreamExt;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{Engine, Provisions, SLOW, plain};

pub(super) const COMPONENT: &str = "Podman Engine";
const ASK_AGAIN: Duration = Duration::from_millis(250);

/// A refusal that Docker would not give, and that passes by itself.
pub(super) struct Passing {
    words: &'static str,
    patience: Duration,
}

/// Another container is set to share its namespaces. That one is on its way out too.
pub(super) const HAS_GUESTS: Passing =
    Passing { words: "has dependent containers", patience: Duration::from_secs(60) };
/// A container holds its ports for a moment after it has ended.
pub(super) const PORT_IS_HELD: Passing =
    Passing { words: "address already in use", patience: Duration::from_secs(10) };

impl Engine {
    pub(super) async fn outwait<F: Future<Output = Result<()>>>(
        &self,
        refusal: Passing,
        ask: impl Fn() -> F,
    ) -> Result<()> {
        let end = Instant::now() + refusal.patience;
        loop {
            let answer = ask().await;
            let is_refused = answer.as_ref().is_err_and(|error| error.to_string().contains(refusal.words));
            if !self.info.is_podman || !is_refused || Instant::now() >= end {
                return answer;
            }
            sleep(ASK_AGAIN).await;
        }
    }

    /// A GET on Podman's own API. `path` is a name or an id between fixed words, and needs no escaping.
    async fn ask_podman(&self, path: &str) -> Result<Value> {
        let path = format!("/v4.0.0/libpod/{path}");
        let docker = self.docker.clone().with_timeout(SLOW).with_request_modifier(move |mut request| {
            let mut parts = request.uri().clone().into_parts();
            parts.path_and_query = path.parse().ok();
            *request.uri_mut() = parts.try_into().unwrap_or_default();
            request
        });
        // bollard has no plain request, and this one gives the answer as it came.
        let chunks: Vec<_> =
            docker.export_image("any", None::<ExportImageOptions>).try_collect().await.map_err(plain)?;
        serde_json::from_slice(&chunks.concat()).context("Podman's answer is malformed")
    }

    /// `None` for other drivers, whose interface is one of the gateway's own.
    pub(super) async fn podman_bridge(&self, network: &str) -> Result<Option<String>> {
        let network = self.ask_podman(&format!("networks/{network}/json")).await?;
        Ok(network["network_interface"].as_str().filter(|_| network["driver"] == "bridge").map(Into::into))
    }

    /// Makes the health check of a create request mean what it means to Docker.
    pub(super) async fn adapt_health_check(&self, body: &mut Value, image: &str) -> Result<()> {
        let image = self.ask_podman(&format!("images/{image}/json")).await?;
        if let Some(check) = health_check(&body["Healthcheck"], &image["Healthcheck"]) {
            body["Healthcheck"] = check;
        }
        Ok(())
    }

    /// Podman leaves the timing of health checks to systemd, and without it runs none.
    pub(super) fn needs_health_timer(&self) -> bool {
        self.info.is_podman && !Path::new("/run/systemd/system").exists()
    }

    /// Podman keeps the verdict, and tells it in an event.
    pub(super) async fn time_health_checks<Never>(self, container: String, interval: Duration) -> Never {
        loop {
            sleep(interval).await;
            if let Err(error) = self.ask_podman(&format!("containers/{container}/healthcheck")).await {
                tracing::debug!("cannot check the health of container {container:.12}: {error:#}");
            }
        }
    }
}

/// Podman's resolver takes its first upstream's answer, even a failure, and asks none for an internal network.
pub(super) fn gap_in_names(pod: &Pod, provisions: &Provisions) -> Option<&'static str> {
    let is_internal = |name| matches!(pod.release.spec.networks.get(name), Some(Resource::Create(body)) if body["Internal"] == true);
    match provisions.resolvers.len() {
        0 => None,
        _ if pod.service.container.networks.iter().all(|(name, _)| is_internal(name)) => {
            Some("on no internal network")
        }
        1 => None,
        _ => Some("only on the first of its networks"),
    }
}

/// Podman takes a check whole from the request or the image, and gives an image's check no retries.
/// `None` leaves the request as it is.
fn health_check(own: &Value, of_image: &Value) -> Option<Value> {
    let fields = of_image.as_object().into_iter().chain(own.as_object()).flatten();
    let mut check: Value = fields.map(|(field, value)| (field.clone(), value.clone())).collect();
    let words: Vec<_> = check["Test"].as_array()?.iter().filter_map(Value::as_str).collect();
    // It splits the arguments of a request's check at spaces.
    if let ["CMD", command @ ..] = &words[..]
        && command.iter().any(|word| word.is_empty() || word.contains(char::is_whitespace))
    {
        // The image may have no shell.
        own.as_object().filter(|own| !own.is_empty())?;
        let quoted: Vec<_> =
            command.iter().map(|word| format!("'{}'", word.replace('\'', r"'\''"))).collect();
        check["Test"] = json!(["CMD-SHELL", quoted.join(" ")]);
    }
    Some(check)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_check_takes_what_it_does_not_set_from_the_image() {
        let of_image = json!({"Test": ["CMD", "/check"], "Interval": 9, "Retries": 5});
        assert_eq!(
            health_check(&json!({"Interval": 1}), &of_image),
            Some(json!({"Test": ["CMD", "/check"], "Interval": 1, "Retries": 5}))
        );
        assert_eq!(health_check(&json!({"Interval": 1}), &Value::Null), None);
    }

    #[test]
    fn arguments_with_spaces_are_quoted_unless_the_image_can_keep_its_own_check() {
        let check = json!({"Test": ["CMD", "echo", "it's up", ""]});
        assert_eq!(
            health_check(&check, &Value::Null),
            Some(json!({"Test": ["CMD-SHELL", r"'echo' 'it'\''s up' ''"]}))
        );
        assert_eq!(health_check(&Value::Null, &check), None);
    }
}
