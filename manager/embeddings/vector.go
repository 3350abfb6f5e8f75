package embeddings

import "math"

// vector is a direction, at one byte a dimension so that a whole catalogue
// fits in the cache.
type vector struct {
	values []int8
	length float64
}

func quantise(embedding []float32) vector {
	largest := float64(math.SmallestNonzeroFloat32)
	for _, value := range embedding {
		largest = max(largest, math.Abs(float64(value)))
	}
	v := vector{values: make([]int8, len(embedding))}
	for i, value := range embedding {
		v.values[i] = int8(math.Round(float64(value) / largest * math.MaxInt8))
	}
	v.length = math.Sqrt(v.dot(v))
	return v
}

func (v vector) dot(other vector) float64 {
	sum := 0
	for i, value := range v.values {
		sum += int(value) * int(other.values[i])
	}
	return float64(sum)
}

func (v vector) cosine(other vector) float32 {
	return float32(v.dot(other) / max(v.length*other.length, 1))
}
