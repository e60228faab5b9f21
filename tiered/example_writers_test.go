package tiered_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"time"

	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

const writeCookie = "last-write"

// rememberWrite is for a handler that has written, before it sends its response.
func rememberWrite(w http.ResponseWriter, group *tiered.Group) {
	http.SetCookie(w, &http.Cookie{Name: writeCookie, Value: group.Token(), Path: "/", MaxAge: 60, HttpOnly: true, Secure: true})
}

// afterOwnWrites has cached serve a request once this instance has heard its sender's
// last write. If that cannot be told, uncached serves it from the database.
func afterOwnWrites(group *tiered.Group, cached, uncached http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if cookie, err := r.Cookie(writeCookie); err == nil && group.WaitFor(r.Context(), cookie.Value) != nil {
			uncached.ServeHTTP(w, r)
			return
		}
		cached.ServeHTTP(w, r)
	})
}

// A cookie lets a user read their own write, whichever instance gets the next request.
func ExampleGroup_WaitFor() {
	group, err := tiered.NewGroup(tiered.GroupConfig{})
	if err != nil {
		log.Fatal(err)
	}
	defer group.Close()
	from := func(place string) http.HandlerFunc {
		return func(http.ResponseWriter, *http.Request) { fmt.Println("from the", place) }
	}
	profile := afterOwnWrites(group, from("cache"), from("database"))

	saved := httptest.NewRecorder()
	rememberWrite(saved, group)
	for _, cookie := range []string{saved.Header().Get("Set-Cookie"), writeCookie + "=forged"} {
		request := httptest.NewRequest(http.MethodGet, "/profile", nil)
		request.Header.Set("Cookie", cookie)
		profile.ServeHTTP(httptest.NewRecorder(), request)
	}
	// Output:
	// from the cache
	// from the database
}

func ExampleGroup_Shutdown() {
	group, err := tiered.NewGroup(tiered.GroupConfig{})
	if err != nil {
		log.Fatal(err)
	}
	// Stop the HTTP server first, so that no handler is left to read or write.
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	fmt.Println(group.Shutdown(ctx))
	// Output: <nil>
}

func ExampleNewInvalidator() {
	inv, err := tiered.NewInvalidator(l2.Config{URL: os.Getenv("REDIS_URL"), Prefix: "shop"})
	if err != nil {
		log.Print(err)
		return
	}
	defer inv.Close()

	ctx := context.Background()
	err = inv.Delete(ctx, "users", "42", "43") // after the commit
	if err != nil {
		log.Print("the fleet may serve the old rows: ", err)
	}
}
