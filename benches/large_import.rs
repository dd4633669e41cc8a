//! Imports a large LIBSVM file and reads it back, in a process whose memory is capped at 512 MiB.
//!
//! `cargo bench -p lastgood-benches --bench large_import -- [MEGABYTES]`; the default is 5000. It needs twice that much in `TMPDIR`.

use std::error::Error;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use lastgood::Run;
use lastgood::exchange::DatasetImport;
use rustix::process::{Resource, Rlimit, setrlimit};

const CAP: u64 = 512 << 20;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).filter(|arg| arg != "--bench").collect();
    if let [folder, expected] = &args[..] {
        return capped(Path::new(folder), expected.parse()?);
    }
    let megabytes: u64 = args.first().map_or(Ok(5000), |size| size.parse())?;
    let folder = tempfile::tempdir()?;
    let checksum = generate(&folder.path().join("data.txt"), megabytes * 1_000_000)?;
    println!("{megabytes} MB of LIBSVM text, under a cap of {} MiB", CAP >> 20);
    let status = Command::new(std::env::current_exe()?).arg(folder.path()).arg(checksum.to_string()).status()?;
    if status.success() { Ok(()) } else { Err(format!("the capped process failed: {status}").into()) }
}

/// A checksum that depends on every entry, and on their order.
fn mix(checksum: u64, index: u32, value: f32) -> u64 {
    checksum.wrapping_mul(1_000_003).wrapping_add(u64::from(index) << 32 | u64::from(value.to_bits()))
}

fn generate(path: &Path, bytes: u64) -> Result<u64> {
    let (mut file, mut random) = (BufWriter::new(File::create(path)?), fastrand::Rng::with_seed(1));
    let (mut line, mut written, mut checksum) = (Vec::new(), 0, 0);
    while written < bytes {
        write!(line, "{}", random.u8(..2))?;
        let mut index = 0;
        for _ in 0..random.u32(20..80) {
            index += random.u32(1..1000);
            let digits = random.u16(..10_000);
            write!(line, " {index}:0.{digits:04}")?;
            checksum = mix(checksum, index, f32::from(digits) / 10_000.0);
        }
        line.push(b'\n');
        file.write_all(&line)?;
        written += line.len() as u64;
        line.clear();
    }
    file.flush()?;
    Ok(checksum)
}

fn capped(folder: &Path, expected: u64) -> Result<()> {
    setrlimit(Resource::Data, Rlimit { current: Some(CAP), maximum: Some(CAP) })?;
    let (run, file) = (Run::open(folder.join("run"))?, folder.join("data.txt"));
    let start = Instant::now();
    let data = run.import_dataset("data", &file, &DatasetImport::new())?.dataset;
    println!("import: {:.1?} for {} rows and {} entries", start.elapsed(), data.rows(), data.entries());

    let (start, mut checksum) = (Instant::now(), 0);
    for page in data.pages() {
        checksum = page?.view().entries.iter().fold(checksum, |sum, entry| mix(sum, entry.index, entry.value));
    }
    assert_eq!(checksum, expected, "the entries differ from those in the file");
    println!("read back: {:.1?}", start.elapsed());

    let start = Instant::now();
    assert!(run.import_dataset("data", &file, &DatasetImport::new())?.unchanged);
    println!("import again, unchanged: {:.1?}", start.elapsed());
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    println!("peak resident memory: {}", peak.map_or("unknown", str::trim));
    Ok(run.close()?)
}
