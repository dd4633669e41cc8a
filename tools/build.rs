//! Bundles the viewer's page. If that fails, only `lastgood ui` is lost, and it tells why.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, io};

const SOURCE: &str = "page";
const PACKAGES: &str = "node_modules";
const LOCK: &str = "package-lock.json";
const FILES: [&str; 4] = ["index.html", "app.js", "app.css", "icon.svg"];

fn main() -> io::Result<()> {
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or(io::ErrorKind::NotFound)?);
    watch("build.rs");
    let page = match bundle(&out) {
        Ok(()) => {
            let files = FILES.map(|name| format!("({name:?}, include_bytes!({:?}))", out.join("bundle").join(name)));
            format!("Ok(&[{}])", files.join(", "))
        }
        Err(reason) => {
            println!("cargo::warning=`lastgood ui` will not work, because {reason}");
            format!("Err({reason:?})")
        }
    };
    fs::write(out.join("page.rs"), page)
}

fn bundle(out: &Path) -> Result<(), String> {
    let (work, bundle, installed) = (out.join(SOURCE), out.join("bundle"), out.join("installed.json"));
    copy_source(&work).map_err(|error| format!("the page's source could not be copied: {error}"))?;
    for tool in ["node", "npm"] {
        if run(Command::new(tool).arg("--version")).is_err() {
            watch_for_programs();
            return Err(format!("{tool} was not found on PATH"));
        }
    }

    let lock = fs::read(work.join(LOCK)).map_err(|error| format!("the page's {LOCK} could not be read: {error}"))?;
    if fs::read(&installed).ok().as_ref() != Some(&lock) {
        let _ = fs::remove_file(&installed);
        let mut install = Command::new("npm");
        install.args(["ci", "--omit=dev", "--no-audit", "--no-fund", "--prefer-offline", "--fetch-retries=0"]);
        run(install.current_dir(&work)).map_err(|error| {
            // Nothing tells when the network is back. A file that never exists makes each build try again.
            watch(out.join("never"));
            format!("npm could not fetch the page's packages: {error}")
        })?;
        let _ = fs::write(&installed, lock);
    }

    let _ = fs::remove_dir_all(&bundle);
    run(Command::new("node").arg("build.mjs").arg(&bundle).current_dir(&work)).map_err(|error| {
        watch_for_programs();
        format!("node could not bundle the page: {error}")
    })?;
    match FILES.iter().find(|name| !bundle.join(name).is_file()) {
        Some(name) => Err(format!("the page's bundle lacks {name}")),
        None => Ok(()),
    }
}

/// Makes `work` a copy of the source, but keeps the packages that it has.
fn copy_source(work: &Path) -> io::Result<()> {
    fs::create_dir_all(work)?;
    for old in entries(work)? {
        if old.is_dir() { fs::remove_dir_all(old) } else { fs::remove_file(old) }?;
    }
    // Watched one by one, since cargo would search the packages of the whole folder too.
    watch(Path::new(SOURCE).join(LOCK));
    entries(SOURCE.as_ref())?.iter().for_each(watch);
    copy(SOURCE.as_ref(), work)
}

fn copy(from: &Path, to: &Path) -> io::Result<()> {
    if !from.is_dir() {
        return fs::copy(from, to).map(drop);
    }
    fs::create_dir_all(to)?;
    entries(from)?.iter().try_for_each(|entry| copy(entry, &to.join(entry.file_name().unwrap_or_default())))
}

fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| !path.ends_with(PACKAGES));
    Ok(paths)
}

/// A failure is described by the first lines that the program wrote.
fn run(command: &mut Command) -> Result<(), String> {
    let output = command.stdin(Stdio::null()).output().map_err(|error| error.to_string())?;
    if output.status.success() {
        return Ok(());
    }
    let said = String::from_utf8_lossy(&output.stderr);
    let lines: Vec<_> = said.lines().map(str::trim).filter(|line| !line.is_empty()).take(4).collect();
    Err(format!("{} ({})", lines.join(" / "), output.status))
}

fn watch(path: impl AsRef<Path>) {
    println!("cargo::rerun-if-changed={}", path.as_ref().display());
}

/// Builds again once Node.js may have been installed or upgraded.
fn watch_for_programs() {
    println!("cargo::rerun-if-env-changed=PATH");
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path)
        .filter(|folder| folder.is_absolute() && folder.ends_with("bin") && folder.is_dir())
        .for_each(watch);
}
