// The filter of bench/linalg_workloads.py, with fixed sizes. Matrices come and go by columns.
#include "peer.h"

#include <Eigen/Dense>

template <int Rows, int Columns> using Matrix = Eigen::Matrix<double, Rows, Columns>;
template <int Rows, int Columns>
using Input = Eigen::Map<const Matrix<Rows, Columns>, Eigen::Aligned32>;
template <int Rows, int Columns> using Output = Eigen::Map<Matrix<Rows, Columns>, Eigen::Aligned32>;

// Eigen gives products of this size to its blocked GEMM, unless they are lazy.
#ifdef LAZY
#define TIMES(a, b) (a).lazyProduct(b)
#else
#define TIMES(a, b) ((a) * (b))
#endif

void peer_call(const double **inputs, double **outputs) {
    constexpr int M = 6;
    constexpr int N = 2 * M;
    Input<N, 1> mean(inputs[0]);
    Input<N, N> covariance(inputs[1]);
    Input<M, 1> measured(inputs[2]);
    Input<N, N> transition(inputs[3]);
    Input<N, N> process_noise(inputs[4]);
    Input<M, N> observation(inputs[5]);
    Input<M, M> sensor_noise(inputs[6]);

    Matrix<N, 1> predicted = TIMES(transition, mean);
    Matrix<N, N> moved = TIMES(transition, covariance);
    Matrix<N, N> spread = TIMES(moved, transition.transpose()) + process_noise;
    Matrix<M, N> seen = TIMES(observation, spread);
    Matrix<M, M> innovation = TIMES(seen, observation.transpose()) + sensor_noise;
    Matrix<N, M> gain = innovation.llt().solve(seen).transpose();
    Matrix<M, 1> surprise = measured - TIMES(observation, predicted);
    Matrix<N, M> scaled = TIMES(gain, innovation);
    Output<N, 1>(outputs[0]).noalias() = predicted + TIMES(gain, surprise);
    Output<N, N>(outputs[1]).noalias() = spread - TIMES(scaled, gain.transpose());
}
