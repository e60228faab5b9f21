package admin_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/tiercache/tiercache/admin"
	"github.com/tiercache/tiercache/tiered"
)

func ExampleHandler() {
	group, err := tiered.NewGroup(tiered.GroupConfig{Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		log.Fatal(err)
	}
	defer group.Close()
	_, err = tiered.New(group, tiered.Config[string, int]{
		Name: "lengths",
		Load: func(_ context.Context, word string) (int, error) { return len(word), nil },
		TTL:  time.Minute,
	})
	if err != nil {
		log.Fatal(err)
	}

	handler, err := admin.Handler(group, admin.Config{Token: "a-long-random-token"})
	if err != nil {
		log.Fatal(err)
	}
	mux := http.NewServeMux()
	mux.Handle("/admin/", http.StripPrefix("/admin", handler))

	// What an operator would send with curl.
	request := httptest.NewRequest(http.MethodPut, "/admin/level",
		strings.NewReader(`{"level": "error", "for": "10m", "reason": "database migration"}`))
	request.Header.Set("Authorization", "Bearer a-long-random-token")
	response := httptest.NewRecorder()
	mux.ServeHTTP(response, request)

	fmt.Println(response.Code, group.Level())
	// Output: 200 error
}
