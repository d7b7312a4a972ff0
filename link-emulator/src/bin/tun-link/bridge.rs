//! The loop that moves packets between the devices and the path.

use std::fs::File;
use std::io::{BufWriter, ErrorKind, stdin};
use std::path::Path;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use link_emulator::{Direction, IpPath};
use pcap_file::DataLink;
use pcap_file::pcap::{PcapHeader, PcapPacket, PcapWriter};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use tun_rs::{DeviceBuilder, SyncDevice};

use crate::options::Options;

/// How many packets are read from one device before the other, and what is due, get their turn.
const MAX_READS: usize = 64;

const MAX_COMMAND_BYTES: usize = 256;

/// One end of the link.
struct End {
    device: SyncDevice,
    capture: PcapWriter<BufWriter<File>>,
}

impl End {
    fn new(name: &str, captures: &Path) -> Result<Self> {
        let device =
            DeviceBuilder::new().name(name).enable(false).build_sync().with_context(|| {
                format!("cannot make the device {name}, which takes /dev/net/tun and CAP_NET_ADMIN")
            })?;
        device.set_nonblocking(true)?;
        let path = captures.join(format!("trace_node_{name}.pcap"));
        let file =
            File::create(&path).with_context(|| format!("cannot write {}", path.display()))?;
        let header = PcapHeader { datalink: DataLink::RAW, ..PcapHeader::default() };
        Ok(Self { device, capture: PcapWriter::with_header(BufWriter::new(file), header)? })
    }

    fn read_into(&self, path: &mut IpPath, direction: Direction, buffer: &mut [u8]) -> Result<()> {
        for _ in 0..MAX_READS {
            match self.device.recv(buffer) {
                Ok(length) => path.send(direction, &buffer[..length], Instant::now()),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(error).context("cannot read from a device"),
            }
        }
        Ok(())
    }

    fn record(&mut self, since_epoch: Duration, packet: &[u8]) -> Result<()> {
        let record = PcapPacket::new(since_epoch, packet.len().try_into()?, packet)?;
        self.capture.write_packet(&record).context("cannot write a capture")?;
        Ok(())
    }
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let mut path = options.path();
    let mut left = End::new("left", &options.captures)?;
    let mut right = End::new("right", &options.captures)?;
    let (start, start_since_epoch) =
        (Instant::now(), SystemTime::now().duration_since(UNIX_EPOCH)?);
    let mut buffer = vec![0; usize::from(u16::MAX)];
    let mut input = Vec::new();
    println!("ready");
    loop {
        let has_input = wait(&left, &right, path.next_time())?;
        left.read_into(&mut path, Direction::ToServer, &mut buffer)?;
        right.read_into(&mut path, Direction::ToClient, &mut buffer)?;
        while let Some(observation) = path.pop_due(Instant::now()) {
            let is_right =
                (observation.direction == Direction::ToServer) == observation.has_arrived;
            let end = if is_right { &mut right } else { &mut left };
            end.record(start_since_epoch + (observation.time - start), &observation.packet)?;
            if observation.has_arrived {
                // A device that is down loses the packet, as a host that is down would.
                let _ = end.device.send(&observation.packet);
            }
        }
        if has_input && !follow_commands(&mut input, &mut path)? {
            break;
        }
    }
    left.capture.flush().and(right.capture.flush()).context("cannot write a capture")
}

/// Sleeps until there is something to do. Returns whether the standard input is ready.
fn wait(left: &End, right: &End, until: Option<Instant>) -> Result<bool> {
    let input = stdin();
    let mut sources = [
        PollFd::new(&input, PollFlags::IN),
        PollFd::new(&left.device, PollFlags::IN),
        PollFd::new(&right.device, PollFlags::IN),
    ];
    let time_left = until.map(|until| until.saturating_duration_since(Instant::now()));
    let timeout = time_left.map(Timespec::try_from).transpose()?;
    retry_on_intr(|| poll(&mut sources, timeout.as_ref()))?;
    Ok(!sources[0].revents().is_empty())
}

/// Reads once, and acts on each line that is then complete. Returns whether more may come.
fn follow_commands(unfinished: &mut Vec<u8>, path: &mut IpPath) -> Result<bool> {
    let mut bytes = [0; MAX_COMMAND_BYTES];
    let length = retry_on_intr(|| rustix::io::read(stdin(), &mut bytes))?;
    unfinished.extend(&bytes[..length]);
    while let Some(end) = unfinished.iter().position(|byte| *byte == b'\n') {
        let line: Vec<_> = unfinished.drain(..=end).collect();
        let line = String::from_utf8_lossy(&line);
        let port = line.trim().strip_prefix("replay ").and_then(|port| port.parse().ok());
        let port = port.with_context(|| format!("expected \"replay PORT\", not {line:?}"))?;
        println!("replayed {} datagrams", path.replay(port, Instant::now()));
    }
    ensure!(unfinished.len() < MAX_COMMAND_BYTES, "a line of input is too long");
    Ok(length > 0)
}
