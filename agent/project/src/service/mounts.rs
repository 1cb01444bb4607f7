//! `volumes`, `tmpfs`, `configs` and `secrets`.
//!
//! Like Compose, this uses the engine's `Binds`, and its `Mounts` only for options that a bind cannot spell.

use std::path::{Path, PathBuf};

use covey_compose::{BindSource, Error};
use covey_shared::names::ServiceName;
use covey_shared::patches::Patchable;
use covey_shared::spec::{Access, AnonymousVolume, Shipped, Storage};

use super::{Outline, resources, storage};
use crate::body::Body;
use crate::declared;
use crate::model::Key;
use crate::shipping::{Kind, Shipment};

const PROPAGATIONS: &[&str] = &["private", "rprivate", "shared", "rshared", "slave", "rslave"];
const RECURSIONS: &[(&str, Option<&str>)] = &[
    ("enabled", None),
    ("disabled", Some("NonRecursive")),
    ("writable", Some("ReadOnlyNonRecursive")),
    ("readonly", Some("ReadOnlyForceRecursive")),
];

pub fn read(
    name: &ServiceName,
    key: &Key,
    outline: &mut Outline,
    shipment: &mut Shipment,
) -> Result<(), Error> {
    let (mut binds, mut mounts) = (Vec::new(), Vec::new());
    for item in key.at("volumes").items() {
        let mount = Mount::read(&item)?;
        outline.mounted.insert(mount.target.into());
        let form = match item.at("type").text() {
            Some("bind") => mount.bind(name, outline, shipment)?,
            Some("volume") => mount.volume(outline)?,
            Some("tmpfs") => mount.tmpfs()?,
            _ => return Err(item.at("type").unexpected("bind, volume or tmpfs")),
        };
        match form {
            Form::Bind(bind) => binds.push(bind),
            Form::Mount(mount) => mounts.push(mount),
            Form::AddedByGateway => {}
        }
    }
    outline.host.set_sorted("Binds", binds);
    outline.host.set_sorted("Mounts", mounts);
    outline.service.container.shipped.sort_by(|a, b| a.target.cmp(&b.target));
    outline.service.container.anonymous_volumes.sort_by(|a, b| a.target.cmp(&b.target));

    let mut tmpfs = Body::default();
    for item in key.at("tmpfs").items() {
        let text = item.text().unwrap_or_default();
        let (target, options) = text.split_once(':').unwrap_or((text, ""));
        check_target(&item, target)?;
        outline.mounted.insert(target.into());
        tmpfs.insist(target, options);
    }
    outline.host.set("Tmpfs", tmpfs);

    for kind in [Kind::Secret, Kind::Config] {
        // Of two on one target, Compose mounts the later.
        for item in key.at(kind.section()).items().iter().rev() {
            let target = kind.target(item);
            check_target(item, &target)?;
            if outline.mounted.insert(target.clone().into()) {
                outline.files.push(shipment.attach(kind, item, target)?);
            } else {
                item.skip(&format!("something else is mounted at {target:?}"));
                key.root().at(kind.section()).at(item.at("source").text().unwrap_or_default()).take();
            }
        }
    }
    outline.files.sort_by(|a, b| a.target.cmp(&b.target));
    Ok(())
}

fn check_target(key: &Key, target: &str) -> Result<(), Error> {
    if target.starts_with('/') && Path::new(target) != Path::new("/") && !target.contains(':') {
        return Ok(());
    }
    Err(key.refuse(format_args!("mounts at {target:?}"), "use an absolute path below /, with no colon"))
}

enum Form {
    Bind(String),
    Mount(Body),
    AddedByGateway,
}

/// One entry of `volumes`.
struct Mount<'a> {
    key: &'a Key<'a>,
    target: &'a str,
    access: Access,
    /// As a bind spells them.
    options: Vec<String>,
}

impl<'a> Mount<'a> {
    fn read(key: &'a Key<'a>) -> Result<Self, Error> {
        let target = key.at("target").text().unwrap_or_default();
        check_target(key, target)?;
        key.at("consistency").skip("it is for Docker Desktop");
        let (access, word) =
            if key.at("read_only").flag() { (Access::Read, "ro") } else { (Access::Write, "rw") };
        let bind = key.at("bind");
        // The short form sets this for a volume too, where it means nothing.
        bind.at("create_host_path").take();
        let options = [
            Some(word),
            bind.at("selinux").one_of(&["z", "Z"])?,
            bind.at("propagation").one_of(PROPAGATIONS)?,
            key.at("volume").at("nocopy").flag().then_some("nocopy"),
        ];
        Ok(Self { key, target, access, options: options.into_iter().flatten().map(Into::into).collect() })
    }

    fn bind(
        self,
        service: &ServiceName,
        outline: &mut Outline,
        shipment: &mut Shipment,
    ) -> Result<Form, Error> {
        let source = self.key.at("source").text().unwrap_or_default();
        let path = Path::new(source);
        if !path.is_absolute() {
            return Err(self.key.refuse(format_args!("binds {source:?}"), "give it a path as its source"));
        }
        let bind = self.key.at("bind");
        let creates = !bind.is_set() || bind.at("create_host_path").flag();
        if self.is_shipped(service, path) {
            bind.at("recursive").skip("a shipped folder has no mounts inside it");
            if outline.patchable.contains(Path::new(self.target)) {
                if self.access == Access::Write {
                    return Err(self.key.refuse("is patchable, and so cannot be written to", "add `:ro`"));
                }
                let path = PathBuf::from_iter(Path::new(self.target).components()).display().to_string();
                let base = shipment.add_patchable(self.key, Path::new(source))?;
                outline.service.container.patchable.push(Patchable { path, base });
                return Ok(Form::AddedByGateway);
            }
            let path = shipment.add_bind(self.key, path, creates)?;
            outline.service.storage.insert((Storage::Shipped(path.clone()), self.access));
            let shipped = Shipped { path, bundle: None, target: self.target.into(), options: self.options };
            outline.service.container.shipped.push(shipped);
            return Ok(Form::AddedByGateway);
        }

        let tidy = PathBuf::from_iter(path.components()).display().to_string();
        if storage::is_hardware(path) {
            outline.service.hardware = true;
            outline.service.devices.extend((!creates).then_some(tidy));
        } else if storage::is_data(path) {
            outline.service.storage.insert((Storage::Bind(tidy), self.access));
        }
        if creates
            && !bind.at("propagation").is_set()
            && !bind.at("recursive").is_set()
            && !source.contains(':')
        {
            return Ok(self.as_bind(source));
        }
        let mut options = Body::copied(&bind, &[("propagation", "Propagation")]);
        options.set("CreateMountpoint", creates.then_some(true));
        if let Some(field) = bind.at("recursive").choice(RECURSIONS)?.flatten() {
            options.set(field, true);
        }
        Ok(self.as_mount("bind", source, "BindOptions", options))
    }

    /// Whether the source means a path of the project. Says so where one could think that wrongly.
    fn is_shipped(&self, service: &ServiceName, path: &Path) -> bool {
        let project = self.key.project();
        let is_inside = path.starts_with(&project.directory);
        let looks_local = match project.bind_source(service.as_str(), self.target) {
            BindSource::Relative => return true,
            BindSource::FromVariable(name) if name == "PWD" && is_inside => return true,
            BindSource::FromVariable(name) => is_inside || ["HOME", "PWD"].contains(&name.as_str()),
            BindSource::Home => true,
            BindSource::Absolute => is_inside,
        };
        if looks_local {
            self.key.note(format_args!(
                "{path:?} means that path on the gateway; only relative paths are shipped"
            ));
        }
        false
    }

    fn volume(self, outline: &mut Outline) -> Result<Form, Error> {
        let settings = self.key.at("volume");
        let Some(source) = self.key.at("source").text() else {
            for name in ["subpath", "labels"] {
                settings
                    .at(name)
                    .forbid("needs a named volume", "declare a volume and name it in `source`")?;
            }
            let volume = AnonymousVolume { target: self.target.into(), options: self.options };
            outline.service.container.anonymous_volumes.push(volume);
            return Ok(Form::AddedByGateway);
        };
        let name = declared::engine_name(&self.key.root().at("volumes").at(source))?;
        outline.service.storage.insert((Storage::Volume(name.into()), self.access));
        let fields = [("nocopy", "NoCopy"), ("subpath", "Subpath"), ("labels", "Labels")];
        if fields.iter().all(|(name, _)| !settings.at(name).is_set()) {
            return Ok(self.as_bind(name));
        }
        Ok(self.as_mount("volume", name, "VolumeOptions", Body::copied(&settings, &fields)))
    }

    fn tmpfs(self) -> Result<Form, Error> {
        let settings = self.key.at("tmpfs");
        let mut options = Body::copied(&settings, &[("mode", "Mode")]);
        options.set("SizeBytes", resources::size(&settings.at("size"))?);
        Ok(self.as_mount("tmpfs", "", "TmpfsOptions", options))
    }

    fn as_bind(&self, source: &str) -> Form {
        Form::Bind(format!("{source}:{}:{}", self.target, self.options.join(",")))
    }

    fn as_mount(&self, kind: &str, source: &str, field: &str, options: Body) -> Form {
        self.key
            .at("bind")
            .at("selinux")
            .skip("the engine cannot combine it with this mount's other options");
        let mut mount = Body::default();
        mount.set("Type", kind).set("Source", source).set("Target", self.target).set(field, options);
        mount.set("ReadOnly", (self.access == Access::Read).then_some(true));
        Form::Mount(mount)
    }
}
