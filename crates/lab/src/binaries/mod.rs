//! Finding or installing the Kubernetes programs.

mod official;

use std::collections::BTreeMap;
use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
pub(crate) use official::sha256;

const KUBERNETES_PROGRAMS: [&str; 5] =
    ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl", "kubelet"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Release {
    #[default]
    Current,
    /// Its kubelet goes on listing finished pods, as all do up to 1.33.
    Older,
    /// The oldest minor version that Plimsoll supports. Only its control plane runs here: its kubelet sends the
    /// socket's path as `:authority`, which the stub runtime's HTTP/2 library refuses.
    Oldest,
}

impl Release {
    pub const ALL: [Self; 3] = [Self::Current, Self::Older, Self::Oldest];

    pub fn version(self) -> &'static str {
        match self {
            Self::Current => "1.34.3",
            Self::Older => "1.31.4",
            Self::Oldest => "1.30.3",
        }
    }

    fn directory_variable(self) -> &'static str {
        match self {
            Self::Current => "PLIMSOLL_LAB_BIN",
            Self::Older => "PLIMSOLL_LAB_BIN_1_31",
            Self::Oldest => "PLIMSOLL_LAB_BIN_1_30",
        }
    }

    fn conda_packages(self) -> Vec<String> {
        let pinned = |package| format!("{package}={}", self.version());
        match self {
            Self::Current => vec![pinned("kubernetes"), "etcd".into()],
            Self::Older | Self::Oldest => {
                vec![pinned("kubernetes-server"), pinned("kubernetes-node"), pinned("kubernetes-client"), "etcd".into()]
            }
        }
    }
}

pub struct Binaries(BTreeMap<&'static str, PathBuf>);

impl Binaries {
    /// Takes the programs from the directory that the user names, else from PATH, else from a cache that it fills.
    pub fn find_or_install(release: Release) -> Result<Self> {
        let variable = release.directory_variable();
        if let Some(directory) = env::var_os(variable).filter(|directory| !directory.is_empty()) {
            return Self::in_directories(&[std::path::absolute(&directory)?]).with_context(|| {
                format!("{variable} names {directory:?}; complete that directory, or unset the variable")
            });
        }
        if let (Release::Current, Ok(found)) = (release, Self::in_directories(&search_path())) {
            return Ok(found);
        }
        Self::cached(release).with_context(|| {
            format!(
                "cannot install Kubernetes {}; put its programs and etcd in a directory, and set {variable} to it",
                release.version()
            )
        })
    }

    pub fn command(&self, program: &str) -> Result<Command> {
        Ok(Command::new(self.path(program)?))
    }

    pub fn path(&self, program: &str) -> Result<&Path> {
        Ok(self.0.get(program).with_context(|| format!("the lab has no {program}"))?)
    }

    fn in_directories(directories: &[PathBuf]) -> Result<Self> {
        let locate = |name| Ok((name, find(name, directories).with_context(|| format!("{name} is missing"))?));
        KUBERNETES_PROGRAMS.into_iter().chain(["etcd"]).map(locate).collect::<Result<_>>().map(Self)
    }

    fn cached(release: Release) -> Result<Self> {
        let is_whole = |prefix: &Path| Self::in_directories(&[prefix.join("bin")]).is_ok();
        let prefix = cached(release.version(), is_whole, |prefix| match conda() {
            Some(conda) => install_with(conda, prefix, &release.conda_packages()),
            None => official::Sources::default().install(release.version(), &prefix.join("bin")),
        })?;
        Self::in_directories(&[prefix.join("bin")])
    }
}

/// From PATH, else from conda-forge.
pub fn helm() -> Result<PathBuf> {
    let install =
        |prefix: &Path| install_with(conda().context("there is no conda tool")?, prefix, &["kubernetes-helm".into()]);
    let installed = || {
        cached("kubernetes-helm", |prefix| prefix.join("bin/helm").exists(), install)
            .map(|prefix| prefix.join("bin/helm"))
    };
    on_path("helm").map_or_else(installed, Ok).context("cannot install helm; put it or micromamba on PATH")
}

pub fn on_path(name: &str) -> Option<PathBuf> {
    find(name, &search_path())
}

/// The path of a program that a test needs.
pub fn require(name: &str) -> Result<PathBuf> {
    on_path(name).with_context(|| format!("{name} is not on PATH; install it as .ci/run does"))
}

/// A path in the data that is not part of the project, such as upstream's CRDs and the public traces.
pub fn shared(path: &str) -> Result<PathBuf> {
    let beside_the_checkout = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared");
    let path = env::var_os("PLIMSOLL_SHARED").map_or(beside_the_checkout, PathBuf::from).join(path);
    ensure!(path.exists(), "{path:?} is absent; set PLIMSOLL_SHARED");
    Ok(path)
}

/// A Python with gRPC, for a plugin that is not written in Rust.
pub fn python() -> Result<PathBuf> {
    let prefix = cached(
        "python-grpc",
        |prefix| prefix.join("bin/python3").exists(),
        |prefix| match conda() {
            Some(conda) => install_with(conda, prefix, &["python=3.12".into(), "grpcio-tools".into()]),
            None => {
                run(Command::new("python3").args(["-m", "venv"]).arg(prefix))?;
                run(Command::new(prefix.join("bin/python3")).args(["-m", "pip", "install", "grpcio-tools"])).map(drop)
            }
        },
    );
    Ok(prefix
        .context("cannot set up Python with gRPC; install micromamba, or python3 with its venv module")?
        .join("bin/python3"))
}

/// A directory in the cache, which `install` fills unless that has been done.
pub(crate) fn cached(
    name: &str,
    is_whole: impl Fn(&Path) -> bool,
    install: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    let home = || Some(env::home_dir()?.join(".cache"));
    let base = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute()).or_else(home);
    let cache = base.context("neither XDG_CACHE_HOME nor HOME is set")?.join("plimsoll-lab");
    fs::create_dir_all(&cache).with_context(|| format!("cannot create {}", cache.display()))?;
    // Tests run side by side, and only one of them may install.
    let lock = File::create(cache.join(format!("{name}.lock")))?;
    lock.lock()?;
    let prefix = cache.join(name);
    let complete = prefix.join(".complete");
    if !complete.exists() || !is_whole(&prefix) {
        if prefix.exists() {
            fs::remove_dir_all(&prefix)?;
        }
        install(&prefix)?;
        fs::write(complete, "")?;
    }
    Ok(prefix)
}

fn conda() -> Option<Command> {
    ["micromamba", "mamba", "conda"].into_iter().find_map(on_path).map(Command::new)
}

fn install_with(mut conda: Command, prefix: &Path, packages: &[String]) -> Result<()> {
    conda.args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix"]);
    run(conda.arg(prefix).args(packages)).map(drop)
}

/// Blocks until the command has ended, and returns its output.
pub fn run(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {:?}", command.get_program()))?;
    ensure!(
        output.status.success(),
        "{:?} failed:\n{}",
        command.get_program(),
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

fn search_path() -> Vec<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default()).filter(|directory| directory.is_absolute()).collect()
}

fn find(name: &str, directories: &[PathBuf]) -> Option<PathBuf> {
    directories.iter().map(|directory| directory.join(name)).find(|path| path.is_file())
}
