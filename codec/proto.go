package codec

import "google.golang.org/protobuf/proto"

// nilMessage is the payload of a nil pointer. No message starts so, because no field has the number 0.
const nilMessage = "\x00"

// Proto stores a generated protocol buffer message in its wire format, with
// its unknown fields. Name the pointer type alone: Proto[*pb.User]().
// It refuses invalid UTF-8 in a proto3 string.
func Proto[M interface {
	*T
	proto.Message
}, T any]() Codec[M] {
	return &format[M]{
		name: "proto1", marker: "pb1:",
		appendValue: func(data []byte, message M) ([]byte, error) {
			if message == nil {
				return append(data, nilMessage...), nil
			}
			return proto.MarshalOptions{}.MarshalAppend(data, message)
		},
		parse: func(payload []byte) (M, error) {
			if string(payload) == nilMessage {
				return nil, nil
			}
			message := M(new(T))
			return message, proto.Unmarshal(payload, message)
		},
	}
}
