//! Protobuf by field number, so that the stand-in shares no message definitions with Plimsoll.

use bytes::{Buf, BufMut, Bytes};
use prost::encoding::{WireType, decode_key, decode_varint, encode_key, encode_varint};
use tonic::{
    Status,
    codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder},
};

#[derive(Clone, Default)]
pub struct Message(pub Vec<u8>);

enum Field<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

impl Message {
    pub fn int(mut self, number: u32, value: impl Into<i64>) -> Self {
        encode_key(number, WireType::Varint, &mut self.0);
        encode_varint(value.into() as u64, &mut self.0);
        self
    }

    pub fn double(mut self, number: u32, value: f64) -> Self {
        encode_key(number, WireType::SixtyFourBit, &mut self.0);
        self.0.put_f64_le(value);
        self
    }

    /// A string or a nested message.
    pub fn bytes(mut self, number: u32, value: impl AsRef<[u8]>) -> Self {
        encode_key(number, WireType::LengthDelimited, &mut self.0);
        encode_varint(value.as_ref().len() as u64, &mut self.0);
        self.0.put_slice(value.as_ref());
        self
    }

    pub fn repeated(self, number: u32, values: impl IntoIterator<Item = Self>) -> Self {
        values.into_iter().fold(self, |message, value| message.bytes(number, value))
    }

    pub fn int_at(&self, number: u32) -> i64 {
        match self.fields(number).pop() {
            Some(Field::Number(value)) => value as i64,
            _ => 0,
        }
    }

    pub fn messages_at(&self, number: u32) -> Vec<Self> {
        let nested = self.fields(number).into_iter().filter_map(|field| match field {
            Field::Bytes(bytes) => Some(Self(bytes.into())),
            Field::Number(_) => None,
        });
        nested.collect()
    }

    pub fn message_at(&self, number: u32) -> Self {
        self.messages_at(number).pop().unwrap_or_default()
    }

    pub fn text_at(&self, number: u32) -> String {
        String::from_utf8(self.message_at(number).0).expect("UTF-8")
    }

    fn fields(&self, wanted: u32) -> Vec<Field<'_>> {
        let (mut rest, mut found) = (&self.0[..], vec![]);
        while !rest.is_empty() {
            let (number, kind) = decode_key(&mut rest).expect("a field's key");
            let field = match kind {
                WireType::Varint => Field::Number(decode_varint(&mut rest).expect("a number")),
                WireType::SixtyFourBit => Field::Number(rest.get_u64_le()),
                WireType::LengthDelimited => {
                    let length = decode_varint(&mut rest).expect("a length") as usize;
                    Field::Bytes(rest.split_off(..length).expect("a whole field"))
                }
                other => panic!("the protocol has no field of type {other:?}"),
            };
            found.extend((number == wanted).then_some(field));
        }
        found
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// Lets tonic frame messages without looking inside.
pub struct Verbatim;

impl Codec for Verbatim {
    type Encode = Message;
    type Decode = Message;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Verbatim {
    type Item = Message;
    type Error = Status;

    fn encode(&mut self, message: Message, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.put(Bytes::from(message.0));
        Ok(())
    }
}

impl Decoder for Verbatim {
    type Item = Message;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Message>, Status> {
        Ok(Some(Message(buffer.copy_to_bytes(buffer.remaining()).into())))
    }
}
