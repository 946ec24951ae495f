//! Tells by its name whether a kernel moves data between GPUs.

/// What the words of such a name start with, once they are joined: `all_reduce` and `AllReduce` are `allreduce`.
///
/// They are from RCCL, MSCCL, AITER, MORI, rocSHMEM, DeepEP, vLLM, SGLang, PyTorch and Transformer Engine.
const SIGNS: [&str; 25] = [
    "nccl",
    "rccl",
    "msccl",
    "allreduce",
    "allgather",
    "alltoall",
    "all2all",
    "reducescatter",
    "crossdevice",
    "quickreduce",
    "quickcollective",
    "multimem",
    "userbuffers",
    "kuserbuffers",
    "deepep",
    "epdispatch",
    "epcombine",
    "notifydispatch",
    "morishmem",
    "rocshmem",
    "nvshmem",
    "arll",
    "argfx",
    "aggfx",
    "rsgfx",
];

/// The words of a name, in lower case. A mangled name has a number before each.
fn words(name: &str) -> Vec<String> {
    let mut words: Vec<String> = Vec::new();
    let mut previous = ' ';
    for c in name.chars() {
        let goes_on = match (previous, c) {
            ('a'..='z', 'A'..='Z') => false,
            (a, b) => {
                (a.is_ascii_alphabetic() && b.is_ascii_alphabetic())
                    || (a.is_ascii_digit() && b.is_ascii_digit())
            }
        };
        match words.last_mut() {
            Some(word) if goes_on => word.push(c.to_ascii_lowercase()),
            _ if c.is_ascii_alphanumeric() => words.push(c.to_ascii_lowercase().into()),
            _ => {}
        }
        previous = c;
    }
    words
}

/// Whether `words` spell `sign`. Its end may be within a word, unless that would make a short sign a guess.
fn spell(words: &[String], mut sign: &str) -> bool {
    let is_short = sign.len() < 6 && !sign.ends_with("ccl");
    for word in words {
        if word == sign || (!is_short && word.starts_with(sign)) {
            return true;
        }
        match sign.strip_prefix(word.as_str()) {
            Some(rest) => sign = rest,
            None => return false,
        }
    }
    false
}

/// Whether a kernel's name is that of a collective, a send or a receive.
pub fn is_communication(kernel: &str) -> bool {
    // A parameter's type says nothing of what the kernel does.
    let name = kernel.replace("(anonymous namespace)", "");
    let name = name.split('(').next().unwrap_or_default();
    // PyTorch's compiler names a kernel after all that is near it, a collective too.
    if name.starts_with("triton_") && name.contains("_fused_") {
        return false;
    }
    let words = words(name);
    let is_fused_with_a_norm = words.windows(2).any(|pair| pair[0] == "ar" && pair[1].starts_with("rms"));
    is_fused_with_a_norm || (0..words.len()).any(|at| SIGNS.iter().any(|sign| spell(&words[at..], sign)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn communication_is_told_by_the_words_of_the_kernels_own_name() {
        let communicating = "ncclDevKernel_Generic_1(ncclDevKernelArgsStorage<4096ul>); void rcclGenericKernel<2, false>(int); \
            void (anonymous namespace)::mscclKernel_Sum_half(int); _ZN5aiter26cross_device_reduce_1stageIDF16bLi8EEEvPNS_8RankDataE; \
            aiter::ar_ll128<8>(int); allReduceQuantFp8; ag_gfx1250_naive_unroll4; rs_gfx1250_split_first_dim; k5_ar_rms_kernel; \
            allreduce2_bf16; reduce_scatter_first_dim; EpCombineInterNodeV1Kernel_bf16; ep_dispatch_intranode_0; \
            OneShotAll2allSdmaKernel; mori_shmem_barrier_all_block; rocshmem_alltoallmem_kernel; deep_ep::intranode::combine; \
            two_shot_all_reduce_kernel; kuserbuffers_pushsend; oneShotRcclKernel; mscclpp::allgather6";
        let computing = "__amd_rocclr_copyBuffer; linear_llama; reduce_kernel<4>(int); cast(ncclDataType_t); FuncClamp; \
            asyncClear; small_reduce; _fwd_kernel_ep_scatter_1; _scatter_gather_elementwise_kernel; attention_combine_kernel; \
            step_dispatch; broadcast_mul_kernel; ar_llama; linear_gfx942; local_device_load_rmsnorm; \
            triton_red_fused_add_all_reduce_mean_2";
        for (names, expected) in [(communicating, true), (computing, false)] {
            for name in names.split("; ") {
                assert_eq!(is_communication(name), expected, "{name}");
            }
        }
    }
}
