//! A real registry, and a scripted server for what a real one will not do.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread;

use covey_oci::{Credential, Registries, Result};
use covey_shared::spec::Blob;
use futures_util::TryStreamExt;
use serde_json::{Value, json};

pub struct Registry {
    pub host: String,
    process: Child,
}

impl Registry {
    /// Registries started in one folder serve the same images.
    pub fn start(dir: &Path, mut settings: Value) -> Self {
        settings["version"] = json!("0.1");
        settings["storage"] = json!({ "filesystem": { "rootdirectory": dir.join("data") } });
        settings["http"]["addr"] = json!("127.0.0.1:0");
        let file = dir.join("registry.yml");
        fs::write(&file, settings.to_string()).unwrap();
        let mut command = Command::new("docker-registry");
        command.arg("serve").arg(file).stdout(Stdio::null()).stderr(Stdio::piped());
        let mut process = command.spawn().unwrap();
        let mut log = BufReader::new(process.stderr.take().unwrap()).lines().map_while(Result::ok);
        let address =
            |line: String| Some(line.split_once("listening on ")?.1.split(['"', ',']).next()?.to_owned());
        let host = log.find_map(address).unwrap();
        thread::spawn(move || log.count());
        Self { host, process }
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

#[derive(Clone, Debug)]
pub struct Request {
    pub target: String,
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

impl Request {
    pub fn login(&self) -> &str {
        self.headers.get("authorization").map_or("", String::as_str)
    }
}

pub struct Mock {
    pub host: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Mock {
    pub fn start(mut script: impl FnMut(&Request) -> Vec<u8> + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mock = Self { host: listener.local_addr().unwrap().to_string(), requests: Arc::default() };
        let requests = mock.requests.clone();
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let answer = read_request(&stream).map_or(reply(400, &[], b""), |request| {
                    requests.lock().unwrap().push(request.clone());
                    script(&request)
                });
                let _ = stream.write_all(&answer);
            }
        });
        mock
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}

/// `None` for a TLS handshake.
fn read_request(stream: &TcpStream) -> Option<Request> {
    let mut reader = BufReader::new(stream);
    reader.fill_buf().ok()?.first().filter(|first| first.is_ascii_uppercase())?;
    let mut lines = reader.by_ref().lines().map_while(Result::ok);
    let target = lines.next()?.split(' ').nth(1)?.to_owned();
    let header =
        |line: String| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()));
    let headers: BTreeMap<_, _> = lines.map_while(header).collect();
    let mut body = String::new();
    reader
        .take(headers.get("content-length").map_or(0, |length| length.parse().unwrap()))
        .read_to_string(&mut body)
        .ok()?;
    Some(Request { target, headers, body })
}

/// The body ends where the connection does.
pub fn reply(status: u16, headers: &[(&str, &str)], body: &[u8]) -> Vec<u8> {
    let headers: String = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    [format!("HTTP/1.1 {status} Scripted\r\nConnection: close\r\n{headers}\r\n").as_bytes(), body].concat()
}

pub fn loopback() -> Registries {
    Registries::new(vec!["127.0.0.0/8".into()])
}

pub fn password(password: &str) -> Credential {
    Credential::Password { username: "operator".into(), password: password.into() }
}

pub async fn download(
    client: &Registries,
    host: &str,
    blob: Blob,
    offset: u64,
    login: Option<&Credential>,
) -> Result<Vec<u8>> {
    client.blob(host, "site/app", blob, offset, login).await?.map_ok(Vec::from).try_concat().await
}
