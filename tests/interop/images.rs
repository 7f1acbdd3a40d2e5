//! The two images of the `Dockerfile`, built by buildah on bases made from this machine's files.

use std::{
    env,
    ffi::OsString,
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    process::Command,
};

use postern_lab::{Ca, Caller, Lab, Program, kuma::*};
use serde_json::{Value, json};

use crate::rig::install::{install, output_of, repository};

const CA_ROOTS: &str = "/etc/ssl/certs/ca-certificates.crt";
const POSTERN: &str = "/usr/bin/postern";
const HOST: &str = "vendor.test";

#[tokio::test]
async fn the_standalone_image_serves_resource_files() {
    let (lab, roots) = (Lab::new(Program::postern(POSTERN)).await, Ca::new("public"));
    let image = Image::build(&lab, &roots, "standalone");
    assert_eq!(image.config["Entrypoint"], json!([POSTERN]));

    let origin = lab.origin().named("vendor").tls(&roots.issue(&[HOST])).http();
    lab.dns.host(HOST, [origin.address.ip()]);
    let instance =
        json!({"address": HOST, "port": origin.address.port(), "tls": {"enabled": true}});
    let resource = json!({
        "type": "externalService",
        "metadata": {"name": "vendor"},
        "spec": {"hostname": HOST, "port": 80, "protocol": "http", "instances": [instance]},
    });
    let resources = lab.file("resources.yaml", resource.to_string());
    let proxy = lab.launch().under(image.runner()).run(&resources).await;

    assert_eq!(proxy.get(&format!("http://{HOST}/")).await.text(), "vendor");
    image.assert_confined_as(65532);
}

#[tokio::test]
async fn the_kuma_image_gains_postern_and_keeps_envoy_as_its_default() {
    let (lab, roots) = (Lab::new(Program::postern(POSTERN)).await, Ca::new("public"));
    let image = Image::build(&lab, &roots, "kuma-dp");
    assert_eq!(image.config["Entrypoint"], json!(["/usr/bin/kuma-dp"]));
    assert!(!image.config["Env"].to_string().contains("KUMA_"));
    assert_eq!(fs::read_to_string(image.root.join("usr/bin/envoy")).unwrap(), "Envoy");

    let origin = lab.origin().named("vendor").tls(&roots.issue(&[HOST])).http();
    let mut tls = upstream_tls(HOST, &roots);
    tls["common_tls_context"]["validation_context"]["trusted_ca"] = json!({"filename": CA_ROOTS});
    let address = lab.address();
    let bootstrap = lab
        .bootstrap()
        .listener(listener(address, [chain([hcm("vendor")])]))
        .cluster(cluster("vendor", [origin.address]).with(originate(tls)));
    let _proxy = lab.launch().under(image.runner()).start(bootstrap).await;

    assert_eq!(Caller::to(address).get("/").await.text(), "vendor");
    image.assert_confined_as(5678);
}

/// One target, built, with a container made of it. All of it lies in the lab's folder.
struct Image<'a> {
    buildah: Buildah<'a>,
    config: Value,
    root: PathBuf,
}

struct Buildah<'a> {
    program: PathBuf,
    lab: &'a Lab,
}

impl<'a> Image<'a> {
    /// The binary is the one under test, so nothing is compiled again.
    fn build(lab: &'a Lab, roots: &Ca, target: &str) -> Self {
        let buildah = Buildah { program: install("buildah"), lab };
        buildah.make_bases(roots);
        let ignored = fs::read(repository().join(".dockerignore")).unwrap();
        let context = lab.file("context/.dockerignore", ignored).with_file_name("");
        fs::copy(env!("CARGO_BIN_EXE_postern"), context.join("postern")).unwrap();

        let mut build =
            buildah.command(&["build", "--pull-never", "--tag=built", "--target", target]);
        for argument in [
            "RUST_IMAGE=localhost/rust",
            "KUMA_IMAGE=localhost/kuma",
            "BASE_IMAGE=localhost/base",
            "BINARY=prebuilt",
        ] {
            build.args(["--build-arg", argument]);
        }
        output_of(build.arg("--file").arg(repository().join("Dockerfile")).arg(context));

        let mut facts: Value =
            serde_json::from_str(&buildah.run(&["inspect", "--type=image", "built"])).unwrap();
        buildah.run(&["from", "--pull-never", "--name=container", "built"]);
        let root = PathBuf::from(buildah.run(&["mount", "container"]).trim());
        // The image's user must reach the files that the test gives it.
        fs::set_permissions(lab.folder(), Permissions::from_mode(0o755)).unwrap();
        Self { buildah, config: facts["OCIv1"]["config"].take(), root }
    }

    /// The words that run a program in the container, as the image's user, with nothing writable.
    /// `buildah run` cannot do this: it needs to write to the root.
    fn runner(&self) -> Vec<OsString> {
        let script = r#"root=$0 files=$1 user=$2; shift 2
            mkdir -p "$root$files" "$root/proc"
            mount --bind -o ro "$root" "$root"
            mount --bind -o ro "$files" "$root$files"
            mount -t proc proc "$root/proc"
            exec chroot --userspec="$user" "$root" "$@""#;
        let mut words = Vec::from(["unshare", "--mount", "sh", "-ec", script].map(OsString::from));
        words.extend([self.root.as_path(), self.buildah.lab.folder()].map(Into::into));
        words.push(self.config["User"].as_str().unwrap().into());
        words
    }

    fn assert_confined_as(&self, user: u32) {
        let script = format!("{POSTERN} --help && cat /proc/self/status");
        let seen = self.buildah.run(&["run", "container", "--", "/bin/sh", "-c", &script]);
        assert!(seen.contains(&format!("Uid:\t{user}\t{user}")), "{seen}");

        let runner = self.runner();
        let mut write = Command::new(&runner[0]);
        let output =
            write.args(&runner[1..]).args(["/bin/cp", "/bin/sh", "/tmp"]).output().unwrap();
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert!(complaint.contains("Read-only file system"), "{complaint}");
    }
}

impl Buildah<'_> {
    /// Stand-ins with what the `Dockerfile` needs of each base. Only Rust's has libgcc, as in life.
    fn make_bases(&self, roots: &Ca) {
        let (libgcc, glibc): (Vec<_>, _) = libraries(env!("CARGO_BIN_EXE_postern"))
            .into_iter()
            .partition(|library| library.ends_with("/libgcc_s.so.1"));
        let tools = ["/bin/sh", "/bin/cat", "/bin/chmod", "/bin/cp"];
        let files = tools.iter().flat_map(|tool| libraries(tool)).chain(tools.map(String::from));
        for file in files.chain(glibc) {
            self.add("base", &file, fs::read(&file).unwrap());
        }
        self.add("base", "/tmp/.keep", "");
        self.commit("base", "scratch", &[]);

        let place = format!("/usr/lib/{}-linux-gnu/libgcc_s.so.1", env::consts::ARCH);
        self.add("rust", &place, fs::read(&libgcc[0]).unwrap());
        self.add("rust", CA_ROOTS, &roots.pem);
        self.commit("rust", "localhost/base", &[]);

        self.add("kuma", "/usr/bin/envoy", "Envoy");
        self.add("kuma", CA_ROOTS, &roots.pem);
        self.commit("kuma", "localhost/base", &["--entrypoint", r#"["/usr/bin/kuma-dp"]"#]);
    }

    fn add(&self, image: &str, path: &str, contents: impl AsRef<[u8]>) {
        let file = self.lab.file(&format!("{image}{path}"), contents);
        fs::set_permissions(file, Permissions::from_mode(0o755)).unwrap();
    }

    fn commit(&self, image: &str, parent: &str, settings: &[&str]) {
        self.run(&["from", "--pull-never", "--name", image, parent]);
        output_of(self.command(&["copy", image]).arg(self.lab.folder().join(image)).arg("/"));
        output_of(self.command(&["config"]).args(settings).arg(image));
        self.run(&["commit", "--rm", image, image]);
    }

    fn run(&self, arguments: &[&str]) -> String {
        output_of(&mut self.command(arguments))
    }

    /// With a store of its own, and no need of a container runtime or of overlay mounts.
    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new("env");
        command.arg("BUILDAH_ISOLATION=chroot").arg(&self.program).arg("--storage-driver=vfs");
        command.arg("--root").arg(self.lab.folder().join("store"));
        command.arg("--runroot").arg(self.lab.folder().join("state"));
        command.args(arguments);
        command
    }
}

/// The shared libraries that a program loads, and its loader.
fn libraries(program: &str) -> Vec<String> {
    let listing = output_of(Command::new("ldd").arg(program));
    listing.split_whitespace().filter(|word| word.starts_with('/')).map(String::from).collect()
}
