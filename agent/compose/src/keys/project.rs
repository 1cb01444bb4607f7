//! The top level of a file, and the resources that it declares.

use super::scalars::*;
use super::*;

pub static PROJECT: Shape = record(&[
    ("version", &TEXT),
    ("name", &TEXT),
    ("services", &mapping(&SERVICE).rule(Rule::Names).always()),
    ("networks", &mapping(&NETWORK)),
    ("volumes", &mapping(&VOLUME).rule(Rule::Names)),
    ("secrets", &mapping(&SECRET).rule(Rule::Names)),
    ("configs", &mapping(&CONFIG).rule(Rule::Names)),
    ("models", &mapping(&MODEL)),
    ("include", &list(&INCLUDE)),
]);

const INCLUDE: Shape =
    record(&[("path", &ONE_OR_SET), ("env_file", &ONE_OR_SET), ("project_directory", &TEXT)])
        .or(STRING)
        .closed();

const EXTERNAL: Shape = Shape { keys: &[("name", &TEXT)], extensible: true, ..FLAG.or(MAP).cast() };

const NETWORK: Shape = record(&[
    ("name", &TEXT),
    ("driver", &TEXT),
    ("driver_opts", &OPTIONS),
    ("ipam", &IPAM.always()),
    ("external", &EXTERNAL),
    ("internal", &FLAG.cast()),
    ("attachable", &FLAG.cast()),
    ("labels", &LABELS),
    ("enable_ipv4", &FLAG.cast().if_written()),
    ("enable_ipv6", &FLAG.cast().if_written()),
])
.or(NULL)
.short(Short::Resource);

const IPAM: Shape = record(&[
    ("driver", &TEXT),
    ("config", &list(&ADDRESS_POOL).merge(Merge::AddressPools)),
    ("options", &mapping(&TEXT).read(Read::Ignored)),
]);

const ADDRESS_POOL: Shape =
    record(&[("subnet", &TEXT), ("gateway", &TEXT), ("ip_range", &TEXT), ("aux_addresses", &mapping(&TEXT))]);

const VOLUME: Shape = record(&[
    ("name", &TEXT),
    ("driver", &TEXT),
    ("driver_opts", &OPTIONS),
    ("external", &EXTERNAL),
    ("labels", &PAIRS.merge(Merge::AsLists)),
])
.or(NULL)
.short(Short::Resource)
.place(Place::Volume);

const SECRET: Shape = record(&[
    ("name", &TEXT),
    ("file", &TEXT.place(Place::Engine)),
    ("environment", &TEXT),
    ("external", &EXTERNAL.rule(Rule::Open)),
    ("labels", &PAIRS),
    ("driver", &TEXT),
    ("driver_opts", &mapping(&TEXT.or(NUMBER))),
    ("template_driver", &TEXT),
])
.short(Short::Resource);

const CONFIG: Shape = record(&[
    ("name", &TEXT),
    ("file", &TEXT.place(Place::Engine)),
    ("environment", &TEXT),
    ("content", &TEXT),
    ("external", &EXTERNAL.rule(Rule::Open)),
    ("labels", &PAIRS),
    ("template_driver", &TEXT),
])
.short(Short::Resource);

const MODEL: Shape = record(&[
    ("name", &TEXT),
    ("model", &TEXT),
    ("context_size", &value(INTEGER, Read::Integer)),
    ("runtime_flags", &TEXTS),
])
.requires(&["model"]);
