package codec_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"google.golang.org/protobuf/types/known/apipb"

	"github.com/tiercache/tiercache/codec"
	"github.com/tiercache/tiercache/tiered"
)

type User struct {
	ID   int64
	Name string
}

func loadUser(_ context.Context, id int64) (User, error) { return User{id, "Ada"}, nil }

func ExampleZstd() {
	group, err := tiered.NewGroup(tiered.GroupConfig{})
	if err != nil {
		log.Fatal(err)
	}
	defer group.Close()

	users, err := tiered.New(group, tiered.Config[int64, User]{
		Name:  "users",
		Load:  loadUser,
		TTL:   time.Minute,
		Codec: codec.Zstd(tiered.JSON[User]{}),
	})
	if err != nil {
		log.Print(err)
		return
	}
	fmt.Println(users.Get(context.Background(), 42))
	// Output: {42 Ada} <nil>
}

func ExampleCBOR() {
	config := tiered.Config[string, map[string]any]{Codec: codec.CBOR[map[string]any]()}

	// JSON would make this number a float64, which has too few digits.
	data, _ := config.Codec.Marshal(map[string]any{"id": 9007199254740993})
	fmt.Println(config.Codec.Unmarshal(data))
	// Output: map[id:9007199254740993] <nil>
}

func ExampleProto() {
	config := tiered.Config[string, *apipb.Method]{Codec: codec.Proto[*apipb.Method]()}

	data, _ := config.Codec.Marshal(&apipb.Method{Name: "GetUser"})
	method, _ := config.Codec.Unmarshal(data)
	fmt.Println(method.GetName())
	// Output: GetUser
}

func ExampleBytes() {
	config := tiered.Config[string, []byte]{Codec: codec.Bytes[[]byte]()}

	data, _ := config.Codec.Marshal([]byte("GIF89a"))
	fmt.Printf("%s\n", data)
	// Output: by1:GIF89a
}

func ExampleString() {
	type HTML string
	config := tiered.Config[string, HTML]{Codec: codec.String[HTML]()}

	data, _ := config.Codec.Marshal("<p>Hello</p>")
	fmt.Printf("%s\n", data)
	// Output: st1:<p>Hello</p>
}
