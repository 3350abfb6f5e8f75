package console

import (
	"archive/zip"
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/toolserver/toolserver/e2e/harness"
)

// command types a line in the terminal, once the shell asks for one.
func (p *page) command(line string) {
	p.t.Helper()
	p.until("the shell prompts", `() => /[#$] +$/.test(shown(".screen .cursor")[0]?.parentElement.textContent)`)
	p.insert(line)
	p.press(kb.Enter)
}

func TestASessionsLife(t *testing.T) {
	p := visit(t, "sessions")
	p.see(".sheet", "small", "512 MiB", "There are none yet")
	p.click("New session")
	p.fill("[name=name]", "Trial run")
	p.choose("[name=origin]", "small")
	p.look("sessions-new")
	p.click("Start")
	p.see(".session", "Trial run", "live · just now", "MiB", "profile small", "This folder is empty")
	p.drop(".workspace", "plan.txt", "first")
	p.see(".workspace .row", "plan.txt")

	p.click("Snapshot")
	p.fill("[name=name]", "no spaces")
	p.press(kb.Enter)
	p.see("[role=alert]", "letters, digits")
	p.fill("[name=name]", "planned")
	p.press(kb.Enter)
	p.see(".toast", "Saved the snapshot planned")

	p.click("Close")
	p.see(".session", "This session is not running", "It was closed.")
	p.look("sessions-closed")
	p.click("Reconnect")
	p.see(".workspace .row", "plan.txt")

	original := evaluate[string](p, "() => location.href")
	p.click("Fork")
	p.see(".toast", "fork of Trial run")
	p.click("plan.txt")
	p.see(".preview", "first")
	fork := evaluate[string](p, "() => location.href")
	if fork == original {
		t.Errorf("the fork has the address of the original, %s", fork)
	}
	p.click("Release")
	p.click("Release")
	p.see(".sheet", "planned")
	p.look("sessions")
	p.do(chromedp.Navigate(fork))
	p.see(".pane", "No such session")

	p.click("Profiles and snapshots")
	p.see(".sheet", "planned")
	p.click("Start")
	p.see(".workspace .row", "plan.txt")
	p.click("Profiles and snapshots")
	p.click("Delete planned")
	p.click("Delete")
	p.see(".sheet", "There are none yet")
}

func TestFiles(t *testing.T) {
	elsewhere := trap(t)
	session := sharedServer().Session(t)
	harness.Shell(t, session, fmt.Sprintf(`mkdir 'a #?&%%20b'; cd 'a #?&%%20b'
		echo odd > '%[1]s'; echo broken > $'two\nlines'; head -c 999 /dev/zero > zeros.bin; seq 200000 > long.txt; echo no > fake.png
		echo '<script>fetch("%[2]s")</script><img class=injected src="%[2]s">' > page.html
		printf '\xef\xbb\xbfcity;"note"\r\nKöln;"a;""b"""\r\n' > excel.csv; echo wide | iconv -t utf-16 > notepad.txt
		printf 'def main():\n    # Say hello.\n    print("hello", 42)\n' > main.py`, markup, elsewhere))
	p := visit(t, "sessions/"+session.ID[:10])
	p.click("a #?&%20b")
	for _, file := range [][2]string{
		{markup, "odd"}, {`two\u000alines`, "broken"}, {"zeros.bin", "Not a text file"}, {"long.txt", "the first 256 KiB"}, {"fake.png", "not an image"},
		{"page.html", "<script>fetch"}, {"excel.csv", "Köln\ta;\"b\""}, {"notepad.txt", "wide"}, {"main.py", "Say hello"},
	} {
		p.click(file[0])
		p.see(".preview-body", file[1])
		p.seeNoInjection()
	}
	p.look("sessions-files")

	p.click("long.txt")
	p.click("Download")
	if got := p.downloaded("long.txt"); !bytes.HasSuffix(got, []byte("\n200000\n")) {
		t.Errorf("the download has %d bytes, and lacks its end", len(got))
	}
	p.drop(".workspace", "long.txt", "short now")
	p.see("form", "already has long.txt")
	p.click("Replace")
	p.see(".preview-body", "short now")
	if got := harness.Shell(t, session, "cat a*/long.txt"); !strings.Contains(got, "short now") {
		t.Errorf("the upload left %.50q", got)
	}

	p.resize(375, 720)
	p.look("phone-file")
	p.click("Back to the files")
	p.look("phone-files")
	p.click("workspace")
	p.click("Download this folder as a zip")
	content := p.downloaded("workspace.zip")
	archive, err := zip.NewReader(bytes.NewReader(content), int64(len(content)))
	harness.Must(t, err)
	_, err = archive.Open("a #?&%20b/main.py")
	harness.Must(t, err)
}

func TestTerminalAndPorts(t *testing.T) {
	session := sharedServer().Session(t)
	p := visit(t, "sessions/"+session.ID[:10]+"/terminal")
	sizeAgrees := func() string {
		t.Helper()
		p.see(".terminal footer", "×")
		size := p.text(".terminal footer span:first-child")
		p.command(`clear; echo "size $(tput cols) × $(tput lines)."`)
		p.see(".screen", "size "+size+".")
		return size
	}
	wide := sizeAgrees()
	p.resize(375, 720)
	p.until("the terminal shrinks", `(wide) => !shown(".terminal footer")[0].innerText.includes(wide)`, wide)
	sizeAgrees()
	p.look("phone-terminal")
	p.resize(1360, 860)
	p.see(".terminal footer", wide)

	p.command(`seq 5000; printf '\e[31mred\e[0m 漢字 %s\n' '` + markup + `'`)
	p.see(".lines", "\n2500\n", "\n5000\nred 漢字 "+markup)
	p.until("red is red", `() => shown(".screen span").some((span) => span.innerText === "red" && span.style.color === "var(--ansi-1)")`)
	p.command("echo $((11 * 3))")
	p.see(".screen", "\n33\n")
	p.press(kb.ArrowUp + kb.ArrowLeft + kb.ArrowLeft + "0" + kb.Enter)
	p.see(".screen", "\n330\n")
	p.command("sh -c 'echo nap$((1 + 1)); exec sleep 600'")
	p.see(".screen", "nap2")
	p.press("c", kb.ModifierCtrl)
	p.command("top")
	p.see(".screen", "load average", "COMMAND")
	p.look("terminal")
	p.press("q")
	p.seeNoInjection()

	p.command("echo '<h1>Served from inside</h1>' > index.html; python3 -m http.server 3000")
	p.see(".screen", "Serving HTTP")
	p.press(kb.Tab, kb.ModifierShift)
	p.until("the focus is on the tab before", `() => document.activeElement.innerText === "Ports"`)
	p.press(kb.Enter)
	p.fill("[name=port]", "3001")
	p.press(kb.Enter)
	p.see("[role=alert]", "3001")
	p.fill("[name=port]", "3000")
	p.press(kb.Enter)
	p.see(".port", "Open port 3000")
	p.look("sessions-ports")
	open(t, evaluate[string](p, `() => shown(".port a")[0].href`)).see("h1", "Served from inside")

	p.click("Terminal")
	p.see(".screen", "GET / ")
	p.press("c", kb.ModifierCtrl)
	p.command("exit 3")
	p.see(".terminal footer", "ended with code 3")
	p.click("Start a new shell")
	sizeAgrees()
}
