//! Protobuf with small buffers. tonic's own start at 8 KiB each way, and a scaler has thousands of streams open.

use std::marker::PhantomData;

use prost::Message;
use tonic::codec::{BufferSettings, Codec};
use tonic_prost::{ProstDecoder, ProstEncoder};

const FIRST_SIZE: usize = 256;
/// Messages that are ready together are sent together, up to this many bytes.
const BATCH: usize = 16 << 10;

pub struct Lean<Sent, Received>(PhantomData<(Sent, Received)>);

impl<Sent, Received> Default for Lean<Sent, Received> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<Sent: Message + 'static, Received: Message + Default + 'static> Codec for Lean<Sent, Received> {
    type Encode = Sent;
    type Decode = Received;
    type Encoder = ProstEncoder<Sent>;
    type Decoder = ProstDecoder<Received>;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::new(BufferSettings::new(FIRST_SIZE, BATCH))
    }

    fn decoder(&mut self) -> Self::Decoder {
        ProstDecoder::new(BufferSettings::new(FIRST_SIZE, BATCH))
    }
}
