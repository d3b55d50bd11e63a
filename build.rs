//! Compiles `proto/` with protox, so that the build needs no `protoc`.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let out = PathBuf::from(env::var("OUT_DIR")?);

    let keda = protox::compile(["externalscaler.proto"], ["proto"])?;
    fs::write(out.join("externalscaler.bin"), keda.encode_to_vec())?;
    // Whoever includes the code says which codec that is.
    let builder = || tonic_prost_build::configure().codec_path("super::Codec");
    builder().btree_map(".").compile_fds(keda)?;

    builder().boxed(".gpuscaler.agent.v1.Snapshot.page").compile_fds(protox::compile(["agent.proto"], ["proto"])?)?;
    tonic_prost_build::configure().compile_fds(protox::compile(["podresources.proto"], ["proto"])?)?;
    Ok(())
}
