//! Evaluates expressions, with pgbench's rules for NULL, overflow and mixed types.

use common::error::{Error, Result};
use common::rng::Random;
use common::sqlstate::SqlState;

use crate::ast::{Expression, Function, MAX_ARGUMENTS, Operator};
use crate::value::Value::{self, Bool, Double, Int, Null};
use crate::variables::Variables;
use crate::{distributions, hash};

pub fn evaluate(expression: &Expression, variables: &mut Variables<'_>, random: &mut Random) -> Result<Value> {
    let mut evaluate_operand = |expression| evaluate(expression, variables, random);
    match expression {
        Expression::Constant(value) => Ok(*value),
        Expression::Variable(variable) => variables.get_value(*variable),
        Expression::Binary(operator @ (Operator::And | Operator::Or), operands) => {
            match evaluate_operand(&operands[0])? {
                left if left == Null || left.to_bool()? == (*operator == Operator::Or) => Ok(left),
                _ => evaluate_operand(&operands[1])
                    .and_then(|right| if right == Null { Ok(Null) } else { right.to_bool().map(Bool) }),
            }
        }
        Expression::Binary(operator, operands) => {
            apply_operator(*operator, evaluate_operand(&operands[0])?, evaluate_operand(&operands[1])?)
        }
        Expression::Case(branches, else_result) => {
            for [condition, result] in branches {
                if evaluate_operand(condition)?.is_true() {
                    return evaluate_operand(result);
                }
            }
            evaluate_operand(else_result)
        }
        Expression::Call(function, arguments) => {
            let mut values = [Null; MAX_ARGUMENTS];
            for (value, argument) in values.iter_mut().zip(arguments) {
                *value = evaluate_operand(argument)?;
            }
            let values = &values[..arguments.len()];
            if values.contains(&Null) { Ok(Null) } else { call_function(*function, values, random) }
        }
    }
}

fn apply_operator(operator: Operator, left: Value, right: Value) -> Result<Value> {
    use Operator::*;
    if operator == Is {
        return Ok(Bool(left == right));
    }
    if left == Null || right == Null {
        return Ok(Null);
    }
    if matches!(left, Double(_)) || matches!(right, Double(_)) {
        let (left, right) = (left.to_double()?, right.to_double()?);
        match operator {
            Add => return Ok(Double(left + right)),
            Subtract => return Ok(Double(left - right)),
            Multiply => return Ok(Double(left * right)),
            Divide => return Ok(Double(left / right)),
            Less | LessOrEqual | Equal | NotEqual => return Ok(compare(operator, left, right)),
            _ => {}
        }
    }
    let (left, right) = (left.to_int()?, right.to_int()?);
    let result = match operator {
        Divide | Modulo if right == 0 => return Err(Error::new(SqlState::DIVISION_BY_ZERO, "division by zero")),
        Add => left.checked_add(right),
        Subtract => left.checked_sub(right),
        Multiply => left.checked_mul(right),
        Divide => left.checked_div(right),
        Modulo => Some(left.wrapping_rem(right)),
        BitOr => Some(left | right),
        BitXor => Some(left ^ right),
        BitAnd => Some(left & right),
        ShiftLeft => Some(left.wrapping_shl(right as u32)),
        ShiftRight => Some(left.wrapping_shr(right as u32)),
        _ => return Ok(compare(operator, left, right)),
    };
    result.map(Int).ok_or_else(|| {
        Error::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, format!("bigint out of range for operands {left} and {right}"))
    })
}

fn compare<T: PartialOrd>(operator: Operator, left: T, right: T) -> Value {
    Bool(match operator {
        Operator::Less => left < right,
        Operator::LessOrEqual => left <= right,
        Operator::Equal => left == right,
        _ => left != right,
    })
}

/// The parser has checked the number of arguments.
fn call_function(function: Function, values: &[Value], random: &mut Random) -> Result<Value> {
    let get_u64_argument = |index: usize| values[index].to_int().map(|number| number as u64);
    Ok(match function {
        Function::Not => Bool(!values[0].to_bool()?),
        Function::Abs => match values[0] {
            Int(number) => Int(number.wrapping_abs()),
            other => Double(other.to_double().map(|number| if number < 0.0 { -number } else { number })?),
        },
        Function::Debug => values[0],
        Function::Double => Double(values[0].to_double()?),
        Function::Int => Int(values[0].to_int()?),
        Function::Exp => Double(values[0].to_double()?.exp()),
        Function::Ln => Double(values[0].to_double()?.ln()),
        Function::Sqrt => Double(values[0].to_double()?.sqrt()),
        Function::Pi => Double(std::f64::consts::PI),
        Function::Pow => Double(values[0].to_double()?.powf(values[1].to_double()?)),
        Function::Mod => apply_operator(Operator::Modulo, values[0], values[1])?,
        Function::Least | Function::Greatest if values.iter().any(|value| matches!(value, Double(_))) => {
            Double(find_min_or_max(function, values, Value::to_double)?)
        }
        Function::Least | Function::Greatest => Int(find_min_or_max(function, values, Value::to_int)?),
        Function::Murmur2 => Int(hash::murmur2(get_u64_argument(0)?, get_u64_argument(1)?) as i64),
        Function::Fnv1a => Int(hash::fnv1a(get_u64_argument(0)?, get_u64_argument(1)?) as i64),
        Function::Permute if values[1].to_int()? <= 0 => {
            return Err(Error::invalid(format!("permute size parameter must be greater than zero, not {}", values[1])));
        }
        Function::Permute => {
            Int(hash::permute(get_u64_argument(0)?, get_u64_argument(1)?, get_u64_argument(2)?) as i64)
        }
        Function::Uniform | Function::Exponential | Function::Gaussian | Function::Zipfian => {
            Int(generate_random(function, values, random)?)
        }
    })
}

fn find_min_or_max<T: PartialOrd>(function: Function, values: &[Value], convert: fn(Value) -> Result<T>) -> Result<T> {
    values[1..].iter().try_fold(convert(values[0])?, |best, &value| {
        let value = convert(value)?;
        Ok(if if function == Function::Least { best < value } else { best > value } { best } else { value })
    })
}

fn generate_random(function: Function, values: &[Value], random: &mut Random) -> Result<i64> {
    let (low, high) = (values[0].to_int()?, values[1].to_int()?);
    if low > high {
        return Err(Error::invalid(format!("empty range given to random: {low} to {high}")));
    }
    let count = high.checked_sub(low).and_then(|span| span.checked_add(1));
    let count = count.ok_or_else(|| Error::invalid(format!("random range is too large: {low} to {high}")))?;
    let parameter = |is_valid: fn(f64) -> bool, requirement: &str| match values[2].to_double()? {
        parameter if is_valid(parameter) => Ok(parameter),
        parameter => Err(Error::invalid(format!("distribution parameter must be {requirement}, not {parameter}"))),
    };
    Ok(low.wrapping_add(match function {
        Function::Exponential => {
            distributions::sample_exponential(random, count, parameter(|value| value > 0.0, "greater than zero")?)
        }
        Function::Gaussian => {
            distributions::sample_gaussian(random, count, parameter(|value| value >= 2.0, "at least 2")?)
        }
        Function::Zipfian => distributions::sample_zipfian(
            random,
            count,
            parameter(|value| (1.001..=1000.0).contains(&value), "between 1.001 and 1000")?,
        ),
        _ => random.next_up_to(count as u64 - 1) as i64,
    }))
}
