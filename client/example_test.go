package client_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/toolserver/toolserver/client"
	"github.com/toolserver/toolserver/protocol"
)

// A session from start to end. A call may take as long as it likes: the client follows each 450.
func Example() {
	ctx := context.Background()
	manager := client.New(os.Getenv("TOOLSERVER_URL"), os.Getenv("TOOLSERVER_API_KEY"))
	session, err := manager.Create(ctx, protocol.SessionRequest{})
	if err != nil {
		log.Panic(err)
	}
	defer session.Release(ctx)

	if err := session.Upload(ctx, "fruit.txt", strings.NewReader("pear\napple\n")); err != nil {
		log.Panic(err)
	}
	sorted, err := session.Run(ctx, "sort fruit.txt")
	if err != nil {
		log.Panic(err)
	}
	fmt.Print(sorted.Stdout)

	result, err := session.Call(ctx, "calculate", map[string]any{"expression": "(125 * 8) + 47"})
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(result.Text(), result.Failed())
	// Output:
	// apple
	// pear
	// 1047 false
}
