use std::fs;
use std::os::unix::fs::PermissionsExt;

use covey_oci::{Credential, Result, credential, credential_in};
use data_encoding::BASE64;
use serde_json::json;
use tempfile::TempDir;

use crate::servers::password;
use crate::{fails, with_environment};

fn from(config: &str, host: &str) -> Result<Option<Credential>> {
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join("config.json"), config).unwrap();
    credential_in(dir.path(), host)
}

#[test]
fn logins_are_read_from_dockers_config() {
    let auth = BASE64.encode("operator:pä:ss".as_bytes());
    let config = json!({ "credsStore": "", "auths": {
        "https://index.docker.io/v1/": { "auth": auth },
        "https://old.example/v2/": { "auth": auth },
        "oauth.example": { "auth": auth, "identitytoken": "refresh" },
        "empty.example": { "auth": "" },
    }});
    let config = format!("\u{feff}{config:#}").replace('\n', "\r\n");
    assert_eq!(from(&config, "docker.io").unwrap(), Some(password("pä:ss")));
    assert_eq!(from(&config, "old.example").unwrap(), Some(password("pä:ss")));
    assert_eq!(from(&config, "oauth.example").unwrap(), Some(Credential::IdentityToken("refresh".into())));
    assert_eq!(from(&config, "empty.example").unwrap(), None);
    assert_eq!(from(&config, "old.example:5000").unwrap(), None);
    assert_eq!(credential_in(TempDir::new().unwrap().path(), "docker.io").unwrap(), None);
}

#[test]
fn secrets_stay_out_of_messages() {
    let error = fails(
        from(r#"{"auths": {"a.example": "hunter2"}}"#, "a.example"),
        "config.json: malformed at line 1",
    );
    let shown =
        format!("{error} {:?} {:?}", password("hunter2"), Credential::IdentityToken("hunter2".into()));
    assert!(!shown.contains("hunter2"), "{shown}");
}

#[test]
fn credential_helpers_are_asked() {
    const HELPER: &str = r#"#!/bin/sh
read -r server
case "$1 $server" in
"get https://index.docker.io/v1/") echo '{"Username": "operator", "Secret": "hub"}' ;;
"get oauth.example") echo '{"Username": "<token>", "Secret": "refresh"}' ;;
"get locked.example") echo 'the keyring is locked'; exit 1 ;;
*) echo 'credentials not found in native keychain'; exit 1 ;;
esac
"#;
    let dir = TempDir::new().unwrap();
    let helper = dir.path().join("docker-credential-script");
    fs::write(&helper, HELPER).unwrap();
    fs::set_permissions(&helper, fs::Permissions::from_mode(0o700)).unwrap();
    let config = json!({ "credsStore": "script", "credHelpers": { "cloud.example": "absent" } });
    fs::write(dir.path().join("config.json"), config.to_string()).unwrap();
    let path = dir.path().to_str().unwrap();
    if with_environment(&[("PATH", path), ("DOCKER_CONFIG", path)]) {
        assert_eq!(credential("docker.io").unwrap(), Some(password("hub")));
        assert_eq!(credential("oauth.example").unwrap(), Some(Credential::IdentityToken("refresh".into())));
        assert_eq!(credential("public.example").unwrap(), None);
        fails(credential("locked.example"), "the keyring is locked");
        fails(credential("cloud.example"), "cannot run docker-credential-absent");
    }
}
