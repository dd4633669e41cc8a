//! The real disk, with a test's function called ahead of each operation.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::dir::RunDir;
use super::seam::{Disk, File, FileSystem, Open};

/// It is given the operation's name and its file, and can make it fail.
type Hook = Arc<dyn Fn(&str, &Path) -> io::Result<()> + Send + Sync>;

struct Hooked<T>(T, PathBuf, Hook);

impl RunDir {
    pub fn hooked(root: &Path, hook: impl Fn(&str, &Path) -> io::Result<()> + Send + Sync + 'static) -> Self {
        RunDir::on(Arc::new(Hooked(Disk, root.into(), Arc::new(hook))), root).unwrap()
    }
}

macro_rules! pass_on {
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        fn $name(&self, $($argument: $type),*) -> io::Result<$result> {
            self.2(stringify!($name), &self.1).and_then(|()| self.0.$name($($argument),*))
        }
    )*};
}

impl FileSystem for Hooked<Disk> {
    fn open(&self, path: &Path, how: Open) -> io::Result<Box<dyn File>> {
        self.2("open", path)?;
        Ok(Box::new(Hooked(self.0.open(path, how)?, path.into(), self.2.clone())))
    }

    pass_on! {
        create_dir(path: &Path) -> ();
        sync_dir(path: &Path) -> ();
        rename(from: &Path, to: &Path) -> ();
        symlink(target: &Path, link: &Path) -> ();
        read_link(link: &Path) -> PathBuf;
        hard_link(from: &Path, to: &Path) -> ();
        remove(path: &Path) -> ();
        list(path: &Path) -> Vec<String>;
        free_bytes(path: &Path) -> u64;
    }
}

impl File for Hooked<Box<dyn File>> {
    /// A write that fails may have got half-way.
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let outcome = self.2("write_at", &self.1);
        let len = if outcome.is_ok() { bytes.len() } else { bytes.len() / 2 };
        self.0.write_at(&bytes[..len], offset).and(outcome)
    }

    pass_on! {
        read_at(buffer: &mut [u8], offset: u64) -> ();
        len() -> u64;
        set_len(len: u64) -> ();
        sync() -> ();
        set_direct(direct: bool) -> ();
    }
}
