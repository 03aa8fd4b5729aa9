//! Stands in for the crate that etcd-client's build script calls, which runs `protoc`. This one
//! reads the `.proto` files in Rust, so that `cargo install` needs nothing installed.

use std::error::Error;

use tonic_build::{CodeGenBuilder, manual};

pub struct Builder;

pub fn configure() -> Builder {
    Builder
}

impl Builder {
    pub fn build_server(self, is_wanted: bool) -> Self {
        assert!(!is_wanted, "only clients are generated");
        self
    }

    pub fn compile_protos(self, files: &[&str], includes: &[&str]) -> Result<(), Box<dyn Error>> {
        let mut config = prost_build::Config::new();
        config.service_generator(Box::new(Clients)).disable_comments(["."]);
        Ok(config.compile_fds(protox::compile(files, includes)?)?)
    }
}

struct Clients;

impl prost_build::ServiceGenerator for Clients {
    fn generate(&mut self, service: prost_build::Service, code: &mut String) {
        let start = manual::Service::builder().name(&service.name).package(&service.package);
        let described = service.methods.iter().map(method).fold(start, |all, it| all.method(it));
        let mut generator = CodeGenBuilder::new();
        generator.build_transport(false);
        let client = generator.generate_client(&described.build(), "super").to_string();
        // The builder has one name for both uses, and `Kv` in Rust is `KV` on the wire.
        let route = |name: &str| format!("{}.{name}", service.package);
        *code += &client.replace(&route(&service.name), &route(&service.proto_name));
    }
}

fn method(method: &prost_build::Method) -> manual::Method {
    let described = manual::Method::builder()
        .name(&method.name)
        .route_name(&method.proto_name)
        .input_type(format!("super::{}", method.input_type))
        .output_type(format!("super::{}", method.output_type))
        .codec_path("tonic_prost::ProstCodec");
    let described = if method.client_streaming { described.client_streaming() } else { described };
    if method.server_streaming { described.server_streaming() } else { described }.build()
}
