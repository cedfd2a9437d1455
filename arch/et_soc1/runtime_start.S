// Start-up under the vendor's runtime, in user mode, on every hart of the launch's shires. The firmware has
// enabled the vector unit and the scratchpad, cleared tensor_error and set sp. a0 points to the arguments,
// and a1 to the launch's environment.

#define SHIRE_MASK 8  // its offset in the environment
#define TENSOR_ERROR 0x808
#define TENSOR_FAILURE -2  // a status. Only a negative one fails the launch
#define RETURN_FROM_KERNEL 8

        .section .text.start, "ax"
        .globl _start
_start:
        ld      a1, SHIRE_MASK(a1)
        call    dispatch_on_shires      // (arguments, shires)
        mv      a1, a0

        csrr    t0, TENSOR_ERROR        // most bad tensor commands do not trap, and the firmware does not look
        beqz    t0, 1f
        li      a1, TENSOR_FAILURE
1:      li      a0, RETURN_FROM_KERNEL
        li      a2, 0                   // an ordinary return, and no abort
        ecall
