# Draws side-by-side's output for 2 and for 4 ranks: gnuplot -c bench/plot.gp TWO FOUR > docs/performance.svg
set terminal svg size 960,420 font "sans-serif,13" background "white"
set multiplot layout 1,2
set logscale xy
set xrange [1:65536]
set yrange [4:40000]
set xtics ("1 KiB" 1, "16 KiB" 16, "256 KiB" 256, "4 MiB" 4096, "64 MiB" 65536)
set ylabel "µs a call"
set rmargin 4
set grid
set key top left reverse Left
do for [i = 1:2] {
  file = i == 1 ? ARG1 : ARG2
  set title sprintf("bf16 all-reduce on %d ranks", 2 * i)
  plot file using "KiB":"nccl" with lines linewidth 2 linecolor "#009e73" title "NCCL", \
       file using "KiB":"reference" with lines linewidth 2 linecolor "#e69f00" title "reference", \
       file using "KiB":"tutti" with lines linewidth 3 linecolor "#0072b2" title "tutti", \
       file using "KiB":"floor" with lines dashtype 2 linecolor "#555555" title "floor"
}
