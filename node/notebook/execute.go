package notebook

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/toolserver/toolserver/node/proc"
	"github.com/toolserver/toolserver/node/tool"
)

type executeArgs struct {
	Code      string `json:"code" jsonschema:"The Python code to run."`
	CellIndex *int   `json:"cell_index,omitempty" jsonschema:"The cell to replace with this code; -1 is the last. Leave it out to add a cell."`
	Reset     bool   `json:"reset,omitempty" jsonschema:"Restart the kernel first, which forgets every variable."`
}

const variablesGone = "Its variables are gone, and the next cell starts a new kernel."

func (n *Notebook) executeCell(ctx context.Context, args executeArgs) (any, error) {
	ctx, release, err := n.acquire(ctx)
	if err != nil {
		return nil, err
	}
	defer release()
	place, err := n.document.locate(args.CellIndex)
	if err != nil {
		return nil, err
	}
	var r result
	if r.notes, err = n.prepareKernel(ctx, args.Reset); err != nil {
		return nil, err
	}

	ctx, cancel := context.WithTimeout(ctx, n.timeout)
	defer cancel()
	gathered, limits := &outputs{textLimit: n.textLimit, progress: tool.Progress(ctx)}, proc.ReadLimits()
	code := strings.TrimPrefix(args.Code, byteOrderMark)
	ran, err := n.kernel.execute(ctx, code, gathered, n.grace)
	r.outputs, r.texts = gathered.finish()
	r.failed = ran.failed
	switch {
	case errors.Is(err, errInterrupted):
		r.mishap = n.whyStopped(ctx) + " and was interrupted. The kernel's variables are kept."
	case errors.Is(err, errStuck):
		r.mishap = n.whyStopped(ctx) + " and ignored the interrupt, so the kernel was ended. " + variablesGone
		n.dropKernel()
	case err != nil:
		r.mishap = "The kernel died. " + n.kernel.script.Ending(limits) + " " + variablesGone
		n.dropKernel()
	case ran.exiting:
		r.notes = append(r.notes, "The cell ended the kernel. "+variablesGone)
		n.dropKernel()
	}

	saved := cell{Kind: "code", Count: ran.count, Source: text(code), Outputs: r.outputs}
	if r.mishap != "" {
		saved.Outputs = append(slices.Clip(r.outputs), streamOutput("stderr", r.mishap+"\n"))
	}
	index, notes := n.document.save(place, saved)
	r.notes = append(r.notes, notes...)
	return r.reply(index)
}

// prepareKernel leaves a live kernel, and says so if one was lost since the
// last cell.
func (n *Notebook) prepareKernel(ctx context.Context, reset bool) (notes []string, err error) {
	if n.kernel != nil && (n.kernel.script.Ended() || reset && n.used) {
		if n.used && !reset {
			notes = []string{"The kernel died after the last cell. " + n.kernel.script.LateEnding() + " Its variables are gone, and this cell ran in a new kernel."}
		}
		n.dropKernel()
	}
	if n.kernel == nil {
		n.kernel, err = startKernel(ctx, n.workspace, n.stateDir)
	}
	n.used = err == nil
	return notes, err
}

func (n *Notebook) whyStopped(ctx context.Context) string {
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fmt.Sprintf("The cell ran past the timeout of %g seconds", n.timeout.Seconds())
	}
	return "The cell was cancelled"
}

// result is what a caller is told of a cell.
type result struct {
	outputs []cellOutput
	// texts has the capped text of each output.
	texts  []string
	failed bool
	// mishap says why the cell did not run to its end.
	mishap string
	notes  []string
}

func (r result) reply(index int) (any, error) {
	heading := fmt.Sprintf("cell_index: %d", index)
	var tracebacks, rest []string
	for i, o := range r.outputs {
		if o.Kind == kindError {
			tracebacks = append(tracebacks, r.texts[i])
		} else {
			rest = append(rest, r.texts[i])
		}
	}
	if r.failed || r.mishap != "" || tracebacks != nil {
		if rest != nil && (r.mishap != "" || tracebacks != nil) {
			rest = slices.Insert(rest, 0, "\nThe cell's other output:")
		}
		return nil, errors.New(joinLines(slices.Concat([]string{heading, r.mishap}, tracebacks, rest, r.notes)))
	}
	if len(r.outputs)+len(r.notes) == 0 {
		return heading, nil
	}
	parts := tool.Composite{heading}
	for i, o := range r.outputs {
		if image, ok := o.image(); ok {
			parts = append(parts, tool.Composite{r.texts[i], image})
		} else {
			parts = append(parts, r.texts[i])
		}
	}
	for _, note := range r.notes {
		parts = append(parts, note)
	}
	return parts, nil
}
