//! Against scripted servers.

use std::time::Duration;

use covey_oci::{Credential, Error};
use covey_shared::digest::Digest;
use serde_json::json;

use crate::fails;
use crate::images::{blob, noise, platform};
use crate::servers::{Mock, Request, download, loopback, password, reply};

const DATA: &[u8] = b"a layer";

async fn fetch(server: &Mock) -> covey_oci::Result<Vec<u8>> {
    download(&loopback(), &server.host, blob(DATA), 0, Some(&password("secret"))).await
}

/// A registry and token server in one. Each token claims to last `life` seconds, and works `uses` times.
fn with_tokens(life: u64, uses: u32) -> Mock {
    let (mut issued, mut left) = (0, 0);
    Mock::start(move |request| {
        if request.target.starts_with("/token") {
            (issued, left) = (issued + 1, uses);
            return reply(
                200,
                &[],
                json!({ "access_token": format!("t{issued}"), "expires_in": life }).to_string().as_bytes(),
            );
        }
        if left > 0 && request.login() == format!("Bearer t{issued}") {
            left -= 1;
            return reply(200, &[], DATA);
        }
        let challenge = format!(r#"Bearer realm="http://{}/token",service="a, b""#, request.headers["host"]);
        reply(401, &[("WWW-Authenticate", &challenge)], b"")
    })
}

fn token_requests(server: &Mock) -> Vec<Request> {
    server.requests().into_iter().filter(|request| request.target.starts_with("/token")).collect()
}

#[tokio::test]
async fn a_token_is_reused_until_it_expires_or_is_refused() {
    for (life, uses, tokens) in [(3600, 9, 1), (0, 9, 4), (3600, 2, 2)] {
        let (client, server) = (loopback(), with_tokens(life, uses));
        for _ in 0..4 {
            assert_eq!(download(&client, &server.host, blob(DATA), 0, None).await.unwrap(), DATA);
        }
        assert_eq!(token_requests(&server).len(), tokens);
    }
}

#[tokio::test]
async fn a_fresh_token_that_is_refused_ends_the_attempt() {
    let server = with_tokens(3600, 0);
    assert!(fails(fetch(&server).await, "denied access").is_permanent());
    assert_eq!(token_requests(&server).len(), 1);
}

#[tokio::test]
async fn an_identity_token_is_exchanged_in_a_form() {
    let (server, login) = (with_tokens(3600, 1), Credential::IdentityToken("a&b".into()));
    download(&loopback(), &server.host, blob(DATA), 0, Some(&login)).await.unwrap();
    assert_eq!(
        token_requests(&server)[0].body,
        "scope=repository%3Asite%2Fapp%3Apull&service=a%2C+b&grant_type=refresh_token&client_id=covey&refresh_token=a%26b"
    );
}

#[tokio::test]
async fn a_redirect_keeps_the_range_and_drops_the_login() {
    let storage = Mock::start(|request| match request.target.as_str() {
        "/first" => reply(302, &[("Location", "second")], b""),
        _ => reply(206, &[("Content-Range", "bytes 2-6/7")], &DATA[2..]),
    });
    let location = format!("http://{}/first", storage.host);
    let registry = Mock::start(move |request| match request.login() {
        "" => reply(401, &[("WWW-Authenticate", r#"Basic realm="site""#)], b""),
        _ => reply(307, &[("Location", &location)], b""),
    });
    let rest = download(&loopback(), &registry.host, blob(DATA), 2, Some(&password("secret"))).await;
    assert_eq!(rest.unwrap(), DATA[2..]);
    let seen = storage.requests();
    assert_eq!(
        seen.iter().map(|seen| (seen.login(), &*seen.headers["range"])).collect::<Vec<_>>(),
        [("", "bytes=2-"); 2]
    );
}

#[tokio::test]
async fn a_challenge_from_behind_a_redirect_is_not_answered() {
    let storage = with_tokens(3600, 1);
    let location = format!("http://{}/blob", storage.host);
    let registry = Mock::start(move |_| reply(307, &[("Location", &location)], b""));
    assert!(!fails(fetch(&registry).await, "its storage answered 401").is_permanent());
    assert!(token_requests(&storage).is_empty());
    fails(fetch(&Mock::start(|_| reply(307, &[("Location", "/again")], b""))).await, "redirects more than");
}

#[tokio::test]
async fn a_short_rate_limit_is_waited_out_and_a_long_one_is_reported() {
    let limited = |wait| reply(429, &[("Retry-After", wait)], b"");
    let mut script = vec![reply(200, &[], DATA), limited("0"), limited("Thu, 01 Jan 1970 00:00:00 GMT")];
    assert_eq!(fetch(&Mock::start(move |_| script.pop().unwrap())).await.unwrap(), DATA);
    assert!(!fails(fetch(&Mock::start(move |_| limited("0"))).await, "limiting requests").is_permanent());
    let long = fetch(&Mock::start(move |_| limited("3600"))).await;
    assert!(
        matches!(long, Err(Error::RateLimited { retry_after, .. }) if retry_after == Some(Duration::from_secs(3600)))
    );
}

#[tokio::test]
async fn a_server_that_ignores_the_range_still_gives_the_right_bytes() {
    let server = Mock::start(|_| reply(200, &[], &noise(300_000)));
    let data = noise(300_000);
    assert_eq!(
        download(&loopback(), &server.host, blob(&data), 200_001, None).await.unwrap(),
        data[200_001..]
    );
}

#[tokio::test]
async fn a_failed_download_says_whether_to_try_again() {
    for (answer, words, permanent) in [
        (reply(200, &[], b"a la"), "stopped after 4 of 7 bytes", false),
        (reply(503, &[], b""), "try again later", false),
        (reply(400, &[], b""), "neither TLS nor plain HTTP", false),
        (Vec::new(), "cannot reach", false),
        (reply(200, &[], b"a layer and more"), "more than the 7 bytes", true),
        (reply(206, &[("Content-Range", "bytes 3-6/7")], b"ayer"), "another range", true),
    ] {
        assert_eq!(
            fails(fetch(&Mock::start(move |_| answer.clone())).await, words).is_permanent(),
            permanent
        );
    }
}

#[tokio::test]
async fn an_unusable_manifest_is_refused() {
    let manifest = |size: u64| json!({ "config": { "digest": Digest::of(b"[]"), "size": size } }).to_string();
    let pinned = format!("@{}", Digest::of(b"another"));
    for (suffix, body, words) in [
        (&*pinned, manifest(2), "has digest"),
        ("", manifest(2), "has digest"),
        ("", manifest(1 << 40), "its config is longer than"),
        ("", " ".repeat(9 << 20), "it is longer than"),
        ("", "<html>".into(), "check that it is an image registry"),
        ("", r#"{"schemaVersion": 1, "fsLayers": []}"#.into(), "push it again"),
        ("", r#"{"manifests": []}"#.into(), "lists no container image"),
    ] {
        let server = Mock::start(move |request| {
            reply(200, &[], if request.target.contains("/blobs/") { b"{}" } else { body.as_bytes() })
        });
        fails(
            loopback().resolve(&format!("{}/app{suffix}", server.host), &[platform("amd64")], None).await,
            words,
        );
    }
}
