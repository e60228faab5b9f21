// Package chart draws panels of lines over one axis, of time or of size, as SVG.
package chart

import (
	"bytes"
	"image/color"
	"math"
	"slices"
	"strconv"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/text"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"
)

const (
	width, panelHeight = 660, 125
	titleHeight        = 34
	legendWidth        = 135
	margin             = 10
	// logFloor is where a logarithmic axis starts.
	logFloor = 0.1
)

var (
	// palette is Okabe and Ito's, which people who are colour-blind can tell apart.
	palette = []color.RGBA{
		{0, 114, 178, 255}, {213, 94, 0, 255}, {0, 158, 115, 255}, {204, 121, 167, 255},
		{230, 159, 0, 255}, {86, 180, 233, 255}, {0, 0, 0, 255}, {150, 150, 150, 255},
	}
	shade    = color.RGBA{253, 238, 232, 255}
	gridLine = color.Gray{222}
	dashes   = []vg.Length{4, 3}
)

// Chart is panels, one above the other. Those without points are left out.
type Chart struct {
	Title   string
	Seconds float64
	// Sizes, if set, make the axis a logarithmic one of so many entries, in place of Seconds.
	Sizes  []float64
	Shaded []Span
	// Series names the lines. The first is drawn thickest, and on top.
	Series []string
	Panels []Panel
}

// Span is a stretch of the time axis, in seconds.
type Span struct{ From, To float64 }

// Panel is one quantity along the axis.
type Panel struct {
	Label string
	// AtLeast is a value that the axis must reach.
	AtLeast float64
	Log     bool
	// Steps names the values 0, 1, 2 and so on, if the quantity has no others.
	Steps []string
	// Limit is drawn as a dashed line, if it has a label.
	Limit      float64
	LimitLabel string

	lines map[int]plotter.XYs
}

// Add extends the line of one of the chart's series.
func (p *Panel) Add(series int, at, value float64) {
	if p.lines == nil {
		p.lines = map[int]plotter.XYs{}
	}
	if p.Log {
		value = max(value, logFloor)
	}
	p.lines[series] = append(p.lines[series], plotter.XY{X: at, Y: value})
}

// SVG draws the chart, which must have a point.
func (c Chart) SVG() []byte {
	var plots [][]*plot.Plot
	for _, panel := range c.Panels {
		if panel.lines != nil {
			plots = append(plots, []*plot.Plot{c.plot(panel)})
		}
	}
	for _, above := range plots[:len(plots)-1] {
		above[0].X.Label.Text = ""
	}

	image := vgsvg.New(width, vg.Length(titleHeight+panelHeight*len(plots)))
	page := draw.New(image)
	page.SetColor(color.White)
	page.Fill(page.Path())
	title := text.Style{Color: color.Black, Font: sans(13), Handler: plot.DefaultTextHandler, YAlign: draw.YTop}
	page.FillText(title, vg.Point{X: margin, Y: page.Max.Y - margin}, c.Title)

	tiles := draw.Tiles{Rows: len(plots), Cols: 1, PadY: margin}
	for i, row := range plot.Align(plots, tiles, draw.Crop(page, margin, -legendWidth, margin, -titleHeight)) {
		plots[i][0].Draw(row[0])
	}
	c.legend().Draw(draw.Crop(page, width-legendWidth+margin, 0, 0, -titleHeight))

	var svg bytes.Buffer
	_, _ = image.WriteTo(&svg) // a Buffer takes everything
	return svg.Bytes()
}

func (c Chart) plot(panel Panel) *plot.Plot {
	p := plot.New()
	grid := plotter.NewGrid()
	grid.Vertical.Color, grid.Horizontal.Color = nil, gridLine
	p.Add(shading(c.Shaded), grid)
	if panel.LimitLabel != "" {
		p.Add(&plotter.Line{XYs: plotter.XYs{{Y: panel.Limit}, {X: c.Seconds, Y: panel.Limit}}, LineStyle: limitStyle()})
	}
	for series := range slices.Backward(c.Series) {
		if points := panel.lines[series]; points != nil {
			line := &plotter.Line{XYs: points, LineStyle: styleOf(series)}
			if panel.Steps != nil {
				line.StepStyle = plotter.MidStep
			}
			p.Add(line)
		}
	}
	for _, axis := range []*plot.Axis{&p.X, &p.Y} {
		axis.Label.TextStyle.Font, axis.Tick.Label.Font = sans(10), sans(9)
	}
	c.scale(&p.X)
	panel.scale(&p.Y)
	return p
}

func (c Chart) scale(axis *plot.Axis) {
	if c.Sizes == nil {
		axis.Label.Text, axis.Min, axis.Max, axis.Tick.Marker = "seconds", 0, c.Seconds, plot.TickerFunc(roundTicks)
		return
	}
	var ticks plot.ConstantTicks
	for _, size := range c.Sizes {
		ticks = append(ticks, tickAt(size))
	}
	axis.Label.Text, axis.Scale, axis.Tick.Marker = "entries", plot.LogScale{}, ticks
}

func (p Panel) scale(axis *plot.Axis) {
	const headroom = 1.05
	top := max(axis.Max, p.AtLeast, float64(len(p.Steps)-1), 1)
	axis.Label.Text, axis.Min, axis.Max, axis.Tick.Marker = p.Label, top*(1-headroom), top*headroom, plot.TickerFunc(roundTicks)
	var ticks plot.ConstantTicks
	for i, name := range p.Steps {
		ticks = append(ticks, plot.Tick{Value: float64(i), Label: name})
	}
	if p.Log {
		axis.Scale, axis.Min, axis.Max = plot.LogScale{}, logFloor, 1.5*top
		for value := logFloor; value <= axis.Max; value *= 10 {
			ticks = append(ticks, tickAt(value))
		}
	}
	if ticks != nil {
		axis.Tick.Marker = ticks
	}
}

// roundTicks counts from zero in steps of 1, 2 or 5 times a power of ten.
func roundTicks(_, top float64) (ticks []plot.Tick) {
	const mostTicks = 7
	step := math.Pow(10, math.Floor(math.Log10(top/mostTicks)))
	for _, factor := range []float64{2, 2.5, 2} {
		if top/step > mostTicks {
			step *= factor
		}
	}
	for i := 0.0; i*step <= top; i++ {
		ticks = append(ticks, tickAt(i*step))
	}
	return ticks
}

func tickAt(value float64) plot.Tick {
	return plot.Tick{Value: value, Label: strconv.FormatFloat(value, 'f', -1, 32)}
}

func (c Chart) legend() *plot.Legend {
	legend := plot.NewLegend()
	legend.Top, legend.Left, legend.Padding, legend.TextStyle.Font = true, true, 4, sans(9)
	for series, name := range c.Series {
		legend.Add(name, &plotter.Line{LineStyle: styleOf(series)})
	}
	for _, panel := range c.Panels {
		if panel.LimitLabel != "" {
			legend.Add(panel.LimitLabel, &plotter.Line{LineStyle: limitStyle()})
		}
	}
	return &legend
}

func styleOf(series int) draw.LineStyle {
	style := draw.LineStyle{Color: palette[series%len(palette)], Width: 1.1}
	if series == 0 {
		style.Width = 2
	}
	return style
}

func limitStyle() draw.LineStyle {
	return draw.LineStyle{Color: color.Gray{90}, Width: 1, Dashes: dashes}
}

func sans(size vg.Length) font.Font {
	return font.Font{Typeface: "Liberation", Variant: "Sans", Size: size}
}

type shading []Span

func (s shading) Plot(canvas draw.Canvas, p *plot.Plot) {
	x, _ := p.Transforms(&canvas)
	canvas.SetColor(shade)
	for _, span := range s {
		area := canvas.Rectangle
		area.Min.X, area.Max.X = x(span.From), x(span.To)
		canvas.Fill(area.Path())
	}
}
