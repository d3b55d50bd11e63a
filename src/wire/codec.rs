//! Protobuf with small buffers. tonic's own start at 8 KiB each way, and a scaler has thousands of streams open.

use std::marker::PhantomData;

use prost::{
    Message,
    bytes::{Buf, Bytes},
};
use tonic::{
    Status,
    codec::{BufferSettings, Codec, DecodeBuf, Decoder},
};
use tonic_prost::ProstEncoder;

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
    type Decoder = LeanDecoder<Received>;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::new(BufferSettings::new(FIRST_SIZE, BATCH))
    }

    fn decoder(&mut self) -> Self::Decoder {
        LeanDecoder { last_message: Bytes::new(), received: PhantomData }
    }
}

pub struct LeanDecoder<Received> {
    /// tonic reuses a buffer that nothing else refers to, so a stream would keep the size of its largest burst for
    /// good. While this refers to it, a full buffer is replaced by one of the size that is needed then.
    last_message: Bytes,
    received: PhantomData<Received>,
}

impl<Received: Message + Default> Decoder for LeanDecoder<Received> {
    type Item = Received;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Received>, Status> {
        self.last_message = buffer.copy_to_bytes(buffer.remaining());
        Received::decode(&self.last_message[..]).map(Some).map_err(|error| Status::internal(error.to_string()))
    }

    fn buffer_settings(&self) -> BufferSettings {
        BufferSettings::new(FIRST_SIZE, BATCH)
    }
}
