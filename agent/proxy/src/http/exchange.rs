//! One request's way to a replica and back, with the retries that are safe.

use std::future::poll_fn;
use std::task::{Context, Poll};

use tokio::time::{Instant, timeout};

use super::flow::{Flow, Framing};
use super::head::{Kind, Request, Response};
use super::wire::Wire;
use super::{Failure, HEAD_WAIT, link};
use crate::balance::{Claim, Route, Scope};
use crate::relay::relay;

/// A request that crashes what it reaches must not reach every replica.
const MOST_SENDS: u8 = 3;

/// What becomes of the client's connection after a response.
#[derive(PartialEq, Eq)]
pub enum Then {
    Next,
    Close,
    /// Close, though the client may still be sending.
    Linger,
}

/// Sends `request`, on `reserved` first if that is given, and passes the response on.
pub async fn exchange(
    route: &Route,
    scope: Scope,
    client: &mut Wire,
    request: &Request,
    mut reserved: Option<(Wire, Claim)>,
) -> Result<Then, Failure> {
    let began = Instant::now();
    let mut shunned = None;
    for _ in 0..if request.repeatable { MOST_SENDS } else { 1 } {
        let (link, claim) = match reserved.take_if(|(link, _)| link.is_idle()) {
            Some(reserved) => reserved,
            None => link::reserve(route, scope, shunned.as_ref()).await.ok_or(Failure::NoReplica)?,
        };
        let mut attempt = Attempt { client, link, upload: request.flow() };
        match attempt.response(request).await {
            Ok(response) => {
                if claim.is_replica() {
                    route.stats.lock().record(began.elapsed());
                }
                // The response has begun, so it is too late for one of our own.
                return attempt.pass_on(response, claim).await.map_err(|_| Failure::Closed);
            }
            Err(Failure::NoAnswer) => shunned = Some(claim.clone()),
            Err(failure) => return Err(failure),
        }
    }
    Err(Failure::NoAnswer)
}

struct Attempt<'a> {
    client: &'a mut Wire,
    link: Wire,
    upload: Flow,
}

impl Attempt<'_> {
    /// Waits for the head of the final response.
    async fn response(&mut self, request: &Request) -> Result<Response, Failure> {
        let mut held_back = request.expects;
        loop {
            let head = self.beside_upload(|this, cx| {
                // Nothing would tell a body that is never sent from the next request.
                let last = held_back && !this.upload.is_done();
                let head = this.link.poll_head(cx, |bytes| Response::parse(bytes, request, last));
                head.map_err(|_| Failure::NoAnswer)
            });
            let mut response = head.await?;
            if response.kind != Kind::Interim {
                return Ok(response);
            }
            held_back &= !response.continues;
            self.download(&mut response.flow).await?;
        }
    }

    async fn pass_on(mut self, mut response: Response, claim: Claim) -> Result<Then, Failure> {
        response.flow.last = matches!(response.kind, Kind::Final { keeps_client: false, .. });
        self.download(&mut response.flow).await?;
        let Kind::Final { keeps_client, keeps_link } = response.kind else {
            return Box::pin(self.tunnel()).await;
        };
        if !self.upload.is_done() {
            if !keeps_client {
                return Ok(Then::Linger);
            }
            Box::pin(self.finish_upload()).await?;
        }
        if keeps_link && !self.upload.was_refused() {
            claim.pool.put(self.link);
        }
        Ok(match keeps_client {
            true => Then::Next,
            false if self.client.held().is_empty() => Then::Close,
            false => Then::Linger,
        })
    }

    async fn download(&mut self, flow: &mut Flow) -> Result<(), Failure> {
        self.beside_upload(|this, cx| {
            let passed = flow.poll(cx, &mut this.link, this.client).map_err(|_| Failure::Closed);
            if flow.was_refused() { Poll::Ready(Err(Failure::Closed)) } else { passed }
        })
        .await
    }

    /// For a replica that answered before it had read the whole request.
    async fn finish_upload(&mut self) -> Result<(), Failure> {
        let upload = poll_fn(|cx| self.upload.poll(cx, self.client, &mut self.link));
        timeout(HEAD_WAIT, upload).await.map_err(|_| Failure::Closed)?
    }

    async fn tunnel(mut self) -> Result<Then, Failure> {
        self.finish_upload().await?;
        pass_held(&mut self.link, self.client).await?;
        pass_held(self.client, &mut self.link).await?;
        relay(&mut self.client.stream, &mut self.link.stream).await;
        Ok(Then::Close)
    }

    /// Polls `work` while the request is sent, and gives up when the client does.
    fn beside_upload<T>(
        &mut self,
        mut work: impl FnMut(&mut Self, &mut Context) -> Poll<Result<T, Failure>>,
    ) -> impl Future<Output = Result<T, Failure>> {
        poll_fn(move |cx| {
            let uploaded = self.upload.poll(cx, self.client, &mut self.link)?.is_ready();
            match work(self, cx) {
                Poll::Pending if uploaded && self.client.has_left(cx) => Poll::Ready(Err(Failure::Closed)),
                outcome => outcome,
            }
        })
    }
}

async fn pass_held(from: &mut Wire, to: &mut Wire) -> Result<(), Failure> {
    let mut flow = Flow::new(Vec::new(), Framing::Length(from.held().len() as u64), false);
    poll_fn(|cx| flow.poll(cx, from, to)).await
}
