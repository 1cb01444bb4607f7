//! The service in test images. It answers `VERSION HOSTNAME` over HTTP, and on SIGTERM finishes the
//! requests that it has. docs/testing.md lists its settings. build.rs compiles it, with std alone.

use std::ffi::{c_int, c_long, c_short, c_ulong};
use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsRawFd;
use std::str::FromStr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{env, fs, process, thread};

const SIGHUP: c_int = 1;
const SIGTERM: c_int = 15;
const THREAD_CPU_CLOCK: c_int = 3;
const POLLIN: c_short = 1;
const TICK: Duration = Duration::from_millis(100);

static STOPPING: AtomicBool = AtomicBool::new(false);
static RELOAD: AtomicBool = AtomicBool::new(false);
static MODEL: Mutex<String> = Mutex::new(String::new());
static LOCK: Mutex<Option<fs::File>> = Mutex::new(None);
static HELD: Mutex<Vec<u8>> = Mutex::new(Vec::new());

#[repr(C)]
struct PollFd {
    fd: c_int,
    events: c_short,
    revents: c_short,
}

// SAFETY: the handlers only store to an atomic, `poll` is only given a count of 1, and a
// timespec is two longs.
#[allow(unsafe_code)]
unsafe extern "C" {
    safe fn signal(number: c_int, handler: extern "C" fn(c_int)) -> usize;
    safe fn clock_gettime(clock: c_int, time: &mut [c_long; 2]) -> c_int;
    safe fn poll(fd: &mut PollFd, count: c_ulong, timeout_ms: c_int) -> c_int;
}

extern "C" fn stop(_: c_int) {
    STOPPING.store(true, Ordering::Relaxed);
}

extern "C" fn reload(_: c_int) {
    RELOAD.store(true, Ordering::Relaxed);
}

/// A model's first line is its accuracy, and so is its last.
fn read_model() -> io::Result<String> {
    let bytes = fs::read(env::var("MODEL").unwrap_or_default())?;
    let first = bytes.split(|byte| *byte == b'\n').next().filter(|first| bytes.ends_with(first));
    Ok(String::from_utf8_lossy(first.ok_or(io::ErrorKind::UnexpectedEof)?).into())
}

/// It ends the program if the model is none.
fn load_model() {
    let Some(accuracy) = read_model().ok().filter(|line| line.parse::<f32>().is_ok()) else {
        process::exit(3)
    };
    let _ = fs::write("/run/covey/out/report.json", format!("{{\"accuracy\": {accuracy}}}"));
    *MODEL.lock().unwrap_or_else(PoisonError::into_inner) = accuracy;
}

fn stopping() -> bool {
    STOPPING.load(Ordering::Relaxed)
}

fn main() -> io::Result<()> {
    if let [_, ask, address] = &env::args().collect::<Vec<_>>()[..]
        && ask == "ask"
    {
        return ask_over_udp(address);
    }
    signal(SIGTERM, stop);
    let version = env::var("VERSION").or_else(|_| fs::read_to_string("/version"))?;
    let answer = format!("{version} {}", fs::read_to_string("/proc/sys/kernel/hostname")?);
    if let Some(life) = setting("EXIT_AFTER")?.map(Duration::from_secs_f64) {
        let code = setting("EXIT_CODE")?.unwrap_or(1);
        thread::spawn(move || {
            thread::sleep(life);
            process::exit(code);
        });
    }
    if let Some(port) = setting("UDP_PORT")? {
        let (socket, answer) = (UdpSocket::bind((Ipv4Addr::UNSPECIFIED, port))?, answer.clone());
        thread::spawn(move || {
            while socket
                .recv_from(&mut [0])
                .and_then(|(_, from)| socket.send_to(answer.as_bytes(), from))
                .is_ok()
            {}
        });
    }
    if env::var("MODEL").is_ok() {
        signal(SIGHUP, reload);
        load_model();
        thread::spawn(|| {
            loop {
                thread::sleep(TICK);
                RELOAD.swap(false, Ordering::Relaxed).then(load_model);
            }
        });
    }
    if let Some(share) = setting("BUSY")? {
        thread::spawn(move || keep_busy(share));
    }
    for _ in 0..setting("SPINNERS")?.unwrap_or(0) {
        thread::spawn(|| keep_busy(1.0));
    }
    if setting("GREED")?.unwrap_or(false) {
        thread::spawn(|| {
            // Long enough for a rollout to be committed. It stops at 4 GiB, in case nothing stops it.
            thread::sleep(Duration::from_secs(8));
            (0..4096).for_each(|_| std::mem::forget(std::hint::black_box(vec![1u8; 1 << 20])));
        });
    }
    let ready = Instant::now() + Duration::from_secs_f64(setting("START_DELAY")?.unwrap_or(0.0));
    while Instant::now() < ready && !stopping() {
        thread::sleep(TICK);
    }
    let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, setting("PORT")?.unwrap_or(80)))?;
    listener.set_nonblocking(true)?;
    println!("version {version} listens on {}", listener.local_addr()?);
    serve(listener, &answer);
    Ok(())
}

fn ask_over_udp(address: &str) -> io::Result<()> {
    let (socket, mut answer) = (UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?, [0; 256]);
    socket.set_read_timeout(Some(Duration::from_secs(2)))?;
    socket.connect(address)?;
    socket.send(b"?")?;
    let length = socket.recv(&mut answer)?;
    io::stdout().write_all(&answer[..length])
}

fn setting<T: FromStr>(name: &str) -> io::Result<Option<T>> {
    let parse = |text: String| text.parse().map_err(|_| io::Error::other(format!("bad {name}: {text}")));
    env::var(name).ok().map(parse).transpose()
}

fn keep_busy(share: f64) {
    loop {
        let start = Instant::now();
        while start.elapsed() < TICK.mul_f64(share) {}
        thread::sleep(TICK.saturating_sub(start.elapsed()));
    }
}

/// Takes so much CPU time, however long it has to wait for that.
fn work(time: Duration) {
    let spent = || {
        let mut time = [0; 2];
        clock_gettime(THREAD_CPU_CLOCK, &mut time);
        Duration::new(time[0] as u64, time[1] as u32)
    };
    let end = spent() + time;
    while spent() < end {
        (0..1000).for_each(|turn| _ = std::hint::black_box(turn));
    }
}

fn serve(listener: TcpListener, answer: &str) {
    thread::scope(|scope| {
        loop {
            match listener.accept() {
                Ok((stream, _)) => drop(scope.spawn(move || respond(&stream, answer))),
                Err(_) if stopping() => break,
                Err(_) => {
                    let mut fd = PollFd { fd: listener.as_raw_fd(), events: POLLIN, revents: 0 };
                    poll(&mut fd, 1, TICK.as_millis() as c_int);
                }
            }
        }
        drop(listener);
    });
}

fn respond(mut stream: &TcpStream, answer: &str) -> io::Result<()> {
    stream.set_read_timeout(Some(Duration::from_secs(5)))?;
    let mut lines = BufReader::new(stream).lines();
    let request = lines.next().ok_or(io::ErrorKind::UnexpectedEof)??;
    while lines.next().transpose()?.is_some_and(|header| !header.is_empty()) {}
    let path = request.split(' ').nth(1).unwrap_or_default();
    if let ("/lock" | "/unlock", Ok(mut held)) = (path, LOCK.lock()) {
        *held = None;
        if path == "/lock" {
            held.insert(fs::File::open("/run/covey/lock")?).lock()?;
        }
    }
    match path.rsplit_once('/').and_then(|(verb, number)| Some((verb, number.parse().ok()?))) {
        Some(("/sleep", millis)) => thread::sleep(Duration::from_millis(millis)),
        Some(("/work", millis)) => work(Duration::from_millis(millis)),
        Some(("/spin", seconds)) => (0..2).for_each(|_| {
            let end = Instant::now() + Duration::from_secs(seconds);
            thread::spawn(move || while Instant::now() < end {});
        }),
        Some(("/hold", mib)) => {
            *HELD.lock().unwrap_or_else(PoisonError::into_inner) = vec![1; (mib << 20) as usize]
        }
        _ => {}
    }
    let answer = match path {
        "/model" => &format!("{} {}", MODEL.lock().unwrap_or_else(PoisonError::into_inner), read_model()?),
        _ => answer,
    };
    let head = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", answer.len());
    stream.write_all((head + answer).as_bytes())
}
