//! Starts a job's container or finds it again, feeds it, and follows it to its end.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use covey_shared::gateway;
use covey_shared::jobs::{Cause, End, Input, Parcel, RunId};
use covey_shared::names::ContainerId;
use covey_shared::pods::Pod;
use covey_shared::spec::Class;
use covey_shared::units::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::task::spawn_blocking;

use super::Live;
use crate::engine::{Engine, Provisions};
use crate::files::Files;
use crate::run::{Drivers, steps};

/// What a container's exit code reads after its engine was stopped, killed or cut off from power.
const ENGINES_DOING: [i64; 4] = [137, 143, 255, -1];
/// Lines of output for each trip to another thread.
const BATCH: usize = 4096;

type Stdin = Pin<Box<dyn AsyncWrite + Send>>;

pub(super) struct Follower {
    pub drivers: Arc<Drivers>,
    pub run: RunId,
    pub live: Arc<Live>,
    pub input: Parcel,
}

impl Follower {
    pub async fn see_through(self, pod: Option<Pod>, max_output: Bytes) {
        let (drivers, run) = (&self.drivers, self.run);
        let end = match drivers.engine() {
            Ok(engine) => match self.try_on(&engine, pod, max_output).await {
                Ok(end) => end,
                Err(error) if engine.job(run).await.is_ok() => End::Refused(format!("{error:#}")),
                Err(_) => End::EngineAway,
            },
            Err(_) => End::EngineAway,
        };
        if !matches!(end, End::EngineAway) {
            drivers.jobs.interrupted.lock().remove(&run);
        }
        drivers.jobs.runs.send_modify(|runs| _ = runs.remove(&run));
        drivers.tell_of_job(Input::Finished { run, end }).await;
    }

    async fn try_on(&self, engine: &Engine, pod: Option<Pod>, max_output: Bytes) -> Result<End> {
        let (jobs, run) = (&self.drivers.jobs, self.run);
        let (id, stdin, ran) = match (engine.job(run).await?, pod) {
            (Some(found), _) => {
                let is_cut_short = jobs.interrupted.lock().contains(&run)
                    || found
                        .exit_code
                        .is_none_or(|code| ENGINES_DOING.contains(&code) && !found.is_out_of_memory);
                match jobs.folder.marked(&found.id).filter(|_| found.is_running || !is_cut_short) {
                    Some(ran) => (found.id, None, ran),
                    None => return Ok(End::Lost),
                }
            }
            (None, Some(pod)) => {
                let start = self.start(engine, &pod, max_output);
                let is_elastic = pod.service.class == Class::Elastic;
                let (id, stdin) =
                    if is_elastic { self.drivers.guests.with_cpu(start).await } else { start.await }?;
                (id, stdin, Duration::ZERO)
            }
            (None, None) => return Ok(End::Lost),
        };
        jobs.interrupted.lock().insert(run);
        self.drivers.tell_of_job(Input::Started { run, ran }).await;
        tokio::select! {
            followed = self.follow(engine, &id) => followed?,
            Err(error) = self.feed(&id, stdin) => return Err(error.context("cannot give it its input")),
            Err(error) = self.obey(engine, &id) => return Err(error),
        }
        match engine.job(run).await? {
            Some(found) if let Some(code) = found.exit_code => {
                self.conclude(code, found.is_out_of_memory).await
            }
            // The log has ended and the container has not: the engine is going, and leaves it running.
            Some(found) if found.is_running => Ok(End::EngineAway),
            _ => Ok(End::Lost),
        }
    }

    async fn start(
        &self,
        engine: &Engine,
        pod: &Pod,
        max_output: Bytes,
    ) -> Result<(ContainerId, Option<Stdin>)> {
        let (drivers, has_input) = (&self.drivers, self.input.size() > Bytes(0));
        steps::install(drivers, pod, Files::install_missing).await?;
        let resolvers = steps::join_networks(drivers, engine, pod).await?;
        let provisions = Provisions { binds: drivers.files.binds(pod), resolvers };
        let id = engine.create_job((self.run, pod), &provisions, has_input, max_output).await?;
        let stdin = match has_input {
            true => Some(engine.input(&id).await?),
            false => drivers.jobs.folder.mark(&id, Duration::ZERO).map(|()| None)?,
        };
        engine.start(&id, pod, !provisions.resolvers.is_empty()).await?;
        Ok((id, stdin))
    }

    /// The agent's end would close the input early, so the run is marked as sound only after the last byte.
    async fn feed(&self, id: &ContainerId, stdin: Option<Stdin>) -> Result<()> {
        let Some(mut stdin) = stdin else { return Ok(()) };
        let (start, mut pieces) = (Instant::now(), self.drivers.unpack(&self.input).await?);
        while let Some(piece) = pieces.try_next().await? {
            // A job need not read its input.
            if stdin.write_all(&piece).await.is_err() {
                return Ok(());
            }
        }
        if stdin.shutdown().await.is_ok() {
            self.drivers.jobs.folder.mark(id, start.elapsed())?;
        }
        // Podman takes a closed connection for a client that has given up.
        std::future::pending().await
    }

    async fn obey(&self, engine: &Engine, id: &ContainerId) -> Result<()> {
        self.live.stop.notified().await;
        // Whatever code it exits with now says nothing of its work.
        self.drivers.jobs.folder.unmark(id);
        self.drivers.guests.with_cpu(engine.stop_job(id)).await
    }

    /// An engine that follows a log can miss its last lines, so it is read once more after the end.
    async fn follow(&self, engine: &Engine, id: &ContainerId) -> Result<()> {
        let (mut wait, mut copy) = (pin!(engine.wait(id)), pin!(self.copy(engine, id, true)));
        tokio::select! {
            () = &mut wait => {}
            copied = &mut copy => {
                copied?;
                wait.await;
            }
        }
        self.copy(engine, id, false).await
    }

    async fn copy(&self, engine: &Engine, id: &ContainerId, follow: bool) -> Result<()> {
        let (mut batches, mut offsets) = (pin!(engine.output(id, follow).ready_chunks(BATCH)), [0; 2]);
        while let Some(batch) = batches.next().await {
            let mut pieces = [Vec::new(), Vec::new()];
            for line in batch {
                let (stream, bytes) = line?;
                pieces[stream].extend_from_slice(&bytes);
            }
            let live = self.live.clone();
            let written = spawn_blocking(move || live.spool.lock().write(offsets, pieces));
            offsets = written.await?.context("cannot keep its output")?;
            self.drivers.jobs.runs.send_modify(|_| ());
            if self.live.spool.lock().has_overflowed {
                self.live.stop.notify_one();
                break;
            }
        }
        Ok(())
    }

    async fn conclude(&self, code: i64, is_out_of_memory: bool) -> Result<End> {
        let (drivers, store) = (&self.drivers, self.drivers.store.clone());
        let spool = self.live.spool.lock().take(drivers.jobs.folder.path());
        let cause = match () {
            () if spool.has_overflowed => Some(Cause::TooMuchOutput),
            () => (is_out_of_memory && code != 0).then_some(Cause::OutOfMemory),
        };
        if spool.has_more([Parcel::LARGEST_INLINE as u64; 2]) {
            drivers.jobs.pins.lock().extend(spool.digests().map(|blob| (Instant::now(), blob)));
        }
        let output = spawn_blocking(move || spool.pack(&store)).await?.context("cannot keep its output")?;
        if output.iter().any(|parcel| parcel.blob().is_some()) {
            drivers.tell(gateway::Input::Blobs(drivers.store.sizes())).await;
        }
        Ok(End::Exited { code, cause, output })
    }
}
