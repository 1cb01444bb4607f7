//! Answers `GET /X/Y` with the point's spiral. On SIGHUP it reads its model again, and reports how that does.

use std::fs;
use std::rc::Rc;
use std::time::Instant;

use anyhow::{Context, Result};
use covey_inference::Network;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::LocalSet;

const CHECKED_POINTS: u16 = 999;

fn classify(model: &Network, point: [f32; 2]) -> Result<u8> {
    Ok(u8::from(model.run(&point, 2)?.first().context("the model has no output")? > &0.5))
}

fn load() -> Result<Rc<Network>> {
    let (model, start, mut right) = (Network::load(&fs::read("/model.onnx")?)?, Instant::now(), 0_u16);
    for (point, [spiral]) in classifier::spirals(CHECKED_POINTS) {
        right += u16::from(f32::from(classify(&model, point)?) == spiral);
    }
    let report = serde_json::json!({
        "accuracy": f32::from(right) / f32::from(CHECKED_POINTS),
        "latency_ms": start.elapsed().as_secs_f32() * 1000.0 / f32::from(CHECKED_POINTS),
    });
    // This is all that covey asks of an application. Under plain Compose there is no such folder.
    let _ = fs::write("/run/covey/out/report.json", report.to_string());
    Ok(Rc::new(model))
}

fn answer(model: &Network, path: &str) -> Result<Response<String>> {
    let point = path
        .trim_start_matches('/')
        .split_once('/')
        .and_then(|(x, y)| Some([x.parse().ok()?, y.parse().ok()?]));
    Ok(match point {
        Some(point) => Response::new(format!("{}\n", classify(model, point)?)),
        None => Response::builder().status(404).body("ask for /X/Y, such as /0.3/0.6\n".into())?,
    })
}

async fn serve() -> Result<()> {
    let (mut hangups, mut end) = (signal(SignalKind::hangup())?, signal(SignalKind::terminate())?);
    let (mut model, listener) = (load()?, TcpListener::bind("0.0.0.0:80").await?);
    loop {
        tokio::select! {
            _ = end.recv() => return Ok(()),
            _ = hangups.recv() => model = load()?,
            client = listener.accept() => {
                let model = model.clone();
                let service = service_fn(move |request: Request<_>| std::future::ready(answer(&model, request.uri().path())));
                tokio::task::spawn_local(http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(client?.0), service));
            }
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    LocalSet::new().run_until(serve()).await
}
